package labtest

import (
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// AsOnRHEL9 runs start so that the processes which it starts meet a kernel like that of
// OpenShift's nodes: SELinux refuses them sock_diag, and there is no SO_BUF_LOCK.
func AsOnRHEL9(t testing.TB, start func()) {
	const number, firstArgument = 0, 16 // offsets in seccomp_data
	load := func(at uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: at}
	}
	unless := func(value uint32, skip uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jf: skip}
	}
	answer := func(action uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
	}
	var filter []unix.SockFilter
	for _, rule := range []struct{ call, first, firstIs, thirdIs, errno uint32 }{
		{unix.SYS_SOCKET, 0, unix.AF_NETLINK, unix.NETLINK_SOCK_DIAG, uint32(unix.EACCES)},
		{unix.SYS_SETSOCKOPT, 1, unix.SOL_SOCKET, unix.SO_BUF_LOCK, uint32(unix.ENOPROTOOPT)},
	} {
		filter = append(filter, load(number), unless(rule.call, 5), load(firstArgument+8*rule.first), unless(rule.firstIs, 3),
			load(firstArgument+16), unless(rule.thirdIs, 1), answer(unix.SECCOMP_RET_ERRNO|rule.errno))
	}
	filter = append(filter, answer(unix.SECCOMP_RET_ALLOW))
	done := make(chan struct{})
	go func() {
		runtime.LockOSThread() // the filter is one thread's, and passes to its children
		defer keepThread()
		defer close(done)
		Check(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(program))); errno != 0 {
			Check(t, errno)
		}
		start()
	}()
	if <-done; t.Failed() {
		t.FailNow()
	}
}
