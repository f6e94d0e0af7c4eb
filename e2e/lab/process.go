package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

// Process is a daemon that can be started again and again. Its output goes to one log.
type Process struct {
	Name string
	// These take effect at the next Start. Dir is the scenario's by default.
	Program, Dir string
	Args, Env    []string
	// MayExit lets the process end by itself without failing the scenario.
	MayExit bool

	t       T
	ns      *testenv.Namespace
	logPath string
	cmd     *exec.Cmd
	done    chan struct{}
	stopped bool // It was asked to end.
}

// Process prepares a daemon in a namespace. It is killed when the scenario ends.
func (l *Lab) Process(ns *testenv.Namespace, name, program string, args ...string) *Process {
	p := &Process{Name: name, Program: program, Dir: l.Dir, Args: args, t: l.t, ns: ns, logPath: filepath.Join(l.Dir, name+".log")}
	l.processes = append(l.processes, p)
	return p
}

// Start starts the process unless it runs. It does not wait for it to be ready.
func (p *Process) Start() {
	p.t.Helper()
	if p.Running() {
		return
	}
	log, err := os.OpenFile(p.logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		p.t.Fatalf("%v", err)
	}
	defer log.Close()
	fmt.Fprintf(log, "--- started at %s\n", time.Now().Format("15:04:05.000"))
	cmd := p.ns.Command(p.Program, p.Args...)
	cmd.Dir = p.Dir
	cmd.Env = append(os.Environ(), "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin", "KUBECONFIG="+os.DevNull)
	cmd.Env = append(cmd.Env, p.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // So that Kill reaches its children.
	if err := cmd.Start(); err != nil {
		p.t.Fatalf("starting %s: %v", p.Name, err)
	}
	done := make(chan struct{})
	p.cmd, p.done, p.stopped = cmd, done, false
	go func() {
		_ = cmd.Wait() // ProcessState keeps the outcome.
		close(done)
	}()
}

// Running reports whether the process has been started and has not ended.
func (p *Process) Running() bool {
	if p.cmd == nil {
		return false
	}
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// PID is the process's id, valid in /proc.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stop sends SIGTERM and waits for the process to end.
func (p *Process) Stop() {
	p.t.Helper()
	if p.Running() {
		p.Signal(syscall.SIGTERM)
		p.Thaw()
		p.Wait()
	}
}

// Wait waits for the process to end, and returns its exit code.
func (p *Process) Wait() int {
	p.t.Helper()
	p.stopped = true
	select {
	case <-p.done:
	case <-time.After(Patience):
		p.t.Fatalf("%s has not ended after %v", p.Name, Patience)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Kill is kill -9.
func (p *Process) Kill() {
	if p.Running() {
		p.stopped = true
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL) // It may have just ended.
		<-p.done
	}
}

// Restart is Stop, then Start.
func (p *Process) Restart() {
	p.t.Helper()
	p.Stop()
	p.Start()
}

// Freeze suspends the process until Thaw.
func (p *Process) Freeze() { p.Signal(syscall.SIGSTOP) }

// Thaw resumes a frozen process.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }

// Signal sends a signal if the process runs.
func (p *Process) Signal(signal syscall.Signal) {
	if p.Running() {
		_ = p.cmd.Process.Signal(signal) // It may have just ended.
	}
}

// Log is all that the process has printed.
func (p *Process) Log() string {
	log, _ := os.ReadFile(p.logPath) // There is none before the first Start.
	return string(log)
}

func (p *Process) crashed() error {
	if p.cmd == nil || p.Running() || p.stopped || p.MayExit {
		return nil
	}
	log := p.Log()
	if i := strings.LastIndex(log, "\npanic: "); i >= 0 {
		lines := strings.SplitAfter(log[i+1:], "\n")
		log = strings.Join(lines[:min(len(lines), 30)], "")
	}
	return fmt.Errorf("%s ended unasked (%v):\n%s", p.Name, p.cmd.ProcessState, tail(log, 30))
}

func tail(text string, n int) string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
