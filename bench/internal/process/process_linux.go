package process

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// Usage reads the process's use of the machine.
func (p *Process) Usage() (u Usage, err error) {
	// The process's CPU clock: /proc counts in steps of 10 ms.
	var cpu unix.Timespec
	if err := unix.ClockGettime(int32(^p.PID()<<3|2), &cpu); err != nil {
		return u, fmt.Errorf("CPU time of process %d: %w", p.PID(), err)
	}
	u.CPU = time.Duration(cpu.Nano())
	dir := "/proc/" + strconv.Itoa(p.PID())
	status, err := os.ReadFile(dir + "/status")
	for line := range strings.Lines(string(status)) {
		var kb int64
		if _, err := fmt.Sscanf(line, "VmRSS: %d", &kb); err == nil {
			u.Resident = kb << 10
		} else if _, err := fmt.Sscanf(line, "RssAnon: %d", &kb); err == nil {
			u.Private = kb << 10
		}
	}
	descriptors, dirErr := os.ReadDir(dir + "/fd")
	u.Descriptors = len(descriptors)
	return u, errors.Join(err, dirErr)
}

func (p *Process) stopped() error {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, p.PID(), &info, unix.WSTOPPED|unix.WNOHANG|unix.WNOWAIT, nil)
	if err == nil && info.Signo == 0 {
		return errors.New("it still runs")
	}
	return err
}

// LimitDescriptors lowers the process's limit on open files.
func (p *Process) LimitDescriptors(n int) error {
	return unix.Prlimit(p.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(n), Max: uint64(n)}, nil)
}

// DropPackets makes a loopback socket, or a listener, ignore all that arrives,
// as a dead link would.
func DropPackets(c syscall.Conn, drop bool) (err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	return errors.Join(raw.Control(func(fd uintptr) { err = dropPackets(int(fd), drop) }), err)
}

// dropPackets uses a socket filter. Newer kernels keep those from users, who
// can instead demand a TCP MD5 signature that the peer does not send.
func dropPackets(fd int, drop bool) error {
	signature := &unix.TCPMD5Sig{Addr: unix.SockaddrStorage{Family: unix.AF_INET}}
	copy(signature.Addr.Data[2:], []byte{127, 0, 0, 1})
	if !drop {
		// It has at most one of the two.
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0)
		_ = unix.SetsockoptTCPMD5Sig(fd, unix.IPPROTO_TCP, unix.TCP_MD5SIG, signature)
		return nil
	}
	acceptNothing := &unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	signature.Keylen = 1
	if unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, acceptNothing) != nil &&
		unix.SetsockoptTCPMD5Sig(fd, unix.IPPROTO_TCP, unix.TCP_MD5SIG, signature) != nil {
		return fmt.Errorf("dropping packets takes root on this kernel: %w", errors.ErrUnsupported)
	}
	return nil
}

const isolatedVariable = "LAB_ISOLATED"

// Isolated reports whether this process was started by Isolate.
func Isolated() bool { return os.Getenv(isolatedVariable) != "" }

// Isolate runs this command line again in its own user, network and mount
// namespaces, and returns its exit code. An error means that it could not start.
func Isolate() (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	run := func(stage string) *exec.Cmd {
		cmd := exec.Command(self, os.Args[1:]...)
		cmd.Env = append(os.Environ(), isolatedVariable+"="+stage)
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
			Pdeathsig:   syscall.SIGTERM,
		}
		return cmd
	}
	// Some systems grant the namespaces but no rights in them.
	if out, err := run("trial").CombinedOutput(); err != nil {
		return 0, fmt.Errorf("%w %s", err, strings.TrimSpace(string(out)))
	}
	cmd := run("run")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	signal.Ignore(os.Interrupt) // the child gets it too, and cleans up
	_ = cmd.Wait()
	return cmd.ProcessState.ExitCode(), nil
}

// EnterIsolation brings loopback up and points resolv.conf at it, in a process
// that Isolate started. It reports whether the process should go on.
func EnterIsolation() (proceed bool, err error) {
	if interfaces, err := net.Interfaces(); err != nil || len(interfaces) == 0 || interfaces[0].Flags&net.FlagUp != 0 {
		return false, errors.New(isolatedVariable + " is set, but this is no new network namespace")
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	lo, _ := unix.NewIfreq("lo")
	lo.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo); err != nil {
		return false, fmt.Errorf("bringing loopback up: %w", err)
	}
	conf, err := os.CreateTemp("", "resolv")
	if err != nil {
		return false, err
	}
	defer os.Remove(conf.Name())
	_, err = conf.WriteString("nameserver 127.0.0.1\n")
	if err = errors.Join(err, conf.Close(), unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")); err == nil {
		err = unix.Mount(conf.Name(), "/etc/resolv.conf", "", unix.MS_BIND, "")
	}
	if err != nil {
		return false, fmt.Errorf("replacing resolv.conf: %w", err)
	}
	return os.Getenv(isolatedVariable) == "run", nil
}
