package hooks

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

const (
	mapPrefix     = "map-"
	programPrefix = "program-"
)

// pins is a network namespace's own directory in a bpffs, or "" if there is no bpffs.
type pins string

func findPins(mounts []string, cookie uint64) pins {
	for _, mount := range mounts {
		var stat unix.Statfs_t
		if unix.Statfs(mount, &stat) == nil && uint32(stat.Type) == unix.BPF_FS_MAGIC && unix.Access(mount, unix.W_OK) == nil {
			return pins(filepath.Join(mount, "lb-controller", strconv.FormatUint(cookie, 10)))
		}
	}
	return ""
}

func (p pins) path(name string) string { return filepath.Join(string(p), name) }

func (p pins) programPath(program program) string {
	return p.path(fmt.Sprint(programPrefix, program.id))
}

func (p pins) list() ([]os.DirEntry, error) {
	entries, err := os.ReadDir(string(p))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

// read opens all that is pinned.
func (p pins) read(into *Hooks) error {
	entries, err := p.list()
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if name, ok := strings.CutPrefix(entry.Name(), mapPrefix); ok {
			m, err := ebpf.LoadPinnedMap(p.path(entry.Name()), nil)
			if err != nil {
				return err
			}
			into.maps[name] = m
		} else if strings.HasPrefix(entry.Name(), programPrefix) {
			program, err := ebpf.LoadPinnedProgram(p.path(entry.Name()), nil)
			if err == nil {
				_, err = into.know(program)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// keepMaps pins these maps in place of any others.
func (p pins) keepMaps(maps map[string]*ebpf.Map) error {
	if p == "" {
		return nil
	}
	entries, err := p.list()
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if name, ok := strings.CutPrefix(entry.Name(), mapPrefix); ok && (maps[name] == nil || !maps[name].IsPinned()) {
			if err := os.Remove(p.path(entry.Name())); err != nil {
				return err
			}
		}
	}
	for name, m := range maps {
		if err := m.Pin(p.path(mapPrefix + name)); err != nil {
			return fmt.Errorf("pinning the map %s: %w", name, err)
		}
	}
	return nil
}

func (p pins) keepProgram(program program) error {
	if p == "" {
		return nil
	}
	if err := os.MkdirAll(string(p), 0o700); err != nil {
		return err
	}
	return program.Pin(p.programPath(program))
}

func (p pins) dropProgram(program program) {
	if p != "" {
		_ = os.Remove(p.programPath(program)) // The next process tries again.
	}
}

func (p pins) remove() error {
	if p == "" {
		return nil
	}
	err := os.RemoveAll(string(p))
	_ = os.Remove(filepath.Dir(string(p))) // It stays while another namespace uses it.
	return err
}
