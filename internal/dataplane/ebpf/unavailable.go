package ebpf

// Unavailable says why the programs do not run here, and the cure. It is empty if they do, or nothing has needed them yet.
func (b *Backend) Unavailable() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.whyNoPrograms()
}
