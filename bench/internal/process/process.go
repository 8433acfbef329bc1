// Package process runs the lab's and the contenders' child processes.
package process

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// Process is a running or finished child.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	done    chan struct{}
}

// Start runs argv with just env. Its output is added to logPath, except that a
// non-nil stdout takes standard output.
func Start(argv, env []string, logPath string, stdout io.Writer) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &Process{cmd: exec.Command(argv[0], argv[1:]...), logPath: logPath, done: make(chan struct{})}
	p.cmd.Env = append([]string{"PATH=" + os.Getenv("PATH")}, env...)
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = log, log, childAttributes()
	if stdout != nil {
		p.cmd.Stdout = stdout
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.done)
		_ = p.cmd.Wait() // ExitCode tells
	}()
	return p, nil
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends sig to the process.
func (p *Process) Signal(sig os.Signal) { _ = p.cmd.Process.Signal(sig) }

// Kill ends the process and its children, and waits for it. It accepts nil.
func (p *Process) Kill() {
	if p != nil && !p.Exited(0) {
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL)
		<-p.done
	}
}

// Exited waits up to timeout for the process to end.
func (p *Process) Exited(timeout time.Duration) bool {
	select {
	case <-p.done:
		return true
	default:
	}
	select {
	case <-p.done:
		return true
	case <-time.After(timeout):
		return false
	}
}

// ExitCode is valid once Exited holds.
func (p *Process) ExitCode() int { return p.cmd.ProcessState.ExitCode() }

// Log returns the output so far.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.logPath)
	return string(text)
}

// LogEnd returns the last of the output, for an error.
func (p *Process) LogEnd() string {
	log := p.Log()
	return log[max(0, len(log)-1500):]
}

// Freeze sends SIGSTOP, and waits until every thread has obeyed.
func (p *Process) Freeze() error {
	p.Signal(syscall.SIGSTOP)
	return p.Await(p.stopped)
}

// Await polls until ready succeeds, the process ends or half a minute has passed.
func (p *Process) Await(ready func() error) error {
	for deadline := time.Now().Add(30 * time.Second); ; {
		err := ready()
		if err == nil {
			return nil
		}
		if p.Exited(10*time.Millisecond) || time.Now().After(deadline) {
			return fmt.Errorf("%s did not come up: %w; its output ends:\n%s", p.cmd.Args[0], err, p.LogEnd())
		}
	}
}

// Listening returns a check, for Await, that address accepts connections.
func Listening(network, address string) func() error {
	return func() error {
		conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(context.Background(), network, address)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

// Usage is what a process has used so far.
type Usage struct {
	CPU time.Duration
	// Resident and Private are in bytes. Private is the anonymous part, which
	// copies of one binary do not share.
	Resident, Private int64
	Descriptors       int
}
