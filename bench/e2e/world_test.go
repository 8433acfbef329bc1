//go:build e2e

// Package e2e tests the real binary between two network namespaces, with real
// Squid, OpenLDAP, CoreDNS, kube-apiserver and Konnectivity. See "make e2e".
package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/pki"
	"github.com/kegress/kegress/bench/internal/process"
)

// The test process's own namespace is the management network. Its one link
// leads to the data plane, which lets in only the answers to its agent, as NAT would.
const (
	serverIP = "10.99.0.1" // the management end of the link
	// In the data plane. Each caller has an address of its own, so an origin knows who called.
	agentIP, squidIP        = "10.50.0.1", "10.50.0.2"
	originIP, directoryIP   = "10.50.0.20", "10.50.0.30"
	dnsIP, serviceIP, podIP = "10.50.0.10", "10.50.0.40", "10.50.0.41"
	// In the management network.
	cloudIP, mgmtSquidIP = "10.60.0.1", "10.60.0.2"

	proxyPassword = "p@ss:w/rd #1"
)

const insideVariable = "E2E_INSIDE"

// benchProgram has the Konnectivity server and agent.
var benchProgram, _ = filepath.Abs("../../bin/kegress-bench")

// TestMain runs the tests again in new network and mount namespaces, which
// vanish with it, so nothing of the machine's is changed or reachable.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == originRole {
		serveOrigin(os.Args[2], os.Args[3:])
	}
	if os.Getenv(insideVariable) != "" {
		labtest.Main(m)
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), insideVariable+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil {
		fmt.Println("e2e, which needs root:", err)
		os.Exit(1)
	}
}

// world is both networks and their files.
type world struct {
	*testing.T
	dir       string
	ca        *pki.CA
	dataPlane []string // runs a command there
	self      string
	kegress   string
	api       *process.Process
}

// sh runs a command to its end and returns its output.
func sh(t *testing.T, argv ...string) string {
	t.Helper()
	out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", argv, err, out)
	}
	return string(out)
}

func (w *world) path(name string) string { return filepath.Join(w.dir, name) }

// write saves a file, with DIR standing for the directory.
func (w *world) write(name, text string) string {
	labtest.Check(w, os.MkdirAll(filepath.Dir(w.path(name)), 0o755))
	labtest.Check(w, os.WriteFile(w.path(name), []byte(strings.ReplaceAll(text, "DIR", w.dir)), 0o644))
	return w.path(name)
}

func (w *world) read(name string) string {
	text, _ := os.ReadFile(w.path(name))
	return string(text)
}

// start runs a command line, in which DIR is the directory, until t ends.
func (w *world) start(t *testing.T, name string, prefix []string, line string, env ...string) *process.Process {
	argv := append(append([]string{}, prefix...), strings.Fields(strings.ReplaceAll(line, "DIR", w.dir))...)
	p := labtest.Must(process.Start(argv, append(env, insideVariable+"=1"), w.path(name+".log"), nil))(t)
	t.Cleanup(func() {
		if p.Kill(); t.Failed() {
			t.Logf("%s's output ends:\n%s", name, p.Log()[max(0, len(p.Log())-1500):])
		}
	})
	return p
}

func (w *world) inDataPlane(script string) string {
	return sh(w.T, append(append([]string{}, w.dataPlane...), "sh", "-ec", script)...)
}

// awaitInDataPlane waits until something listens at address there.
func (w *world) awaitInDataPlane(p *process.Process, address string) {
	labtest.Check(w, p.Await(func() error {
		if w.inDataPlane("ss -Hltn 'sport = :"+address[strings.LastIndex(address, ":")+1:]+"'") == "" {
			return errors.New("nothing listens at " + address)
		}
		return nil
	}))
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, ca: pki.New("e2e CA", false), self: labtest.Must(os.Executable())(t), kegress: labtest.Must(filepath.Abs("../../bin/kegress"))(t)}
	// Squid drops root, and must still reach its files.
	w.dir = labtest.Must(os.MkdirTemp("", "e2e"))(t)
	t.Cleanup(func() { _ = os.RemoveAll(w.dir) })
	labtest.Check(t, os.Chmod(w.dir, 0o777))
	w.write("ca.crt", string(w.ca.PEM))
	labtest.Check(t, errors.Join(w.ca.Issue("client").Write(w.path("client")), w.ca.Issue("konnectivity-server-local", serverIP, "127.0.0.1").Write(w.path("server")),
		w.ca.Issue("*.corp.test", "*.cluster.test", "*.public.test", "*.other.test", "*.apps.svc", "kegress-e2e.amazonaws.com").Write(w.path("origin"))))

	holder := w.start(t, "namespace", nil, "unshare --net --mount sleep 3600")
	labtest.Check(t, holder.Await(func() error {
		if comm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", holder.PID())); string(comm) != "sleep\n" {
			return errors.New("no namespace yet")
		}
		return nil
	}))
	w.dataPlane = []string{"nsenter", "--net", "--mount", fmt.Sprint("--target=", holder.PID())}
	resolv := w.write("resolv.conf", "nameserver 127.0.0.1\n") // where nothing answers, in either network
	sh(t, "sh", "-ec", fmt.Sprintf(`ip link set lo up
		ip link add uplink type veth peer name uplink netns %d
		ip addr add %s/24 dev uplink; ip link set uplink up; ip route add 10.50.0.0/24 via 10.99.0.2
		ip addr add %s dev lo; ip addr add %s dev lo
		mount --bind %s /etc/resolv.conf; mount --bind %s /etc/hosts`, holder.PID(), serverIP, cloudIP, mgmtSquidIP, resolv,
		w.write("hosts", fmt.Sprintf("127.0.0.1 localhost konnectivity-server-local\n127.0.0.1 dc.other.test\n%s kegress-e2e.amazonaws.com\n", cloudIP))))
	w.inDataPlane(fmt.Sprintf(`ip link set lo up; ip addr add 10.99.0.2/24 dev uplink; ip link set uplink up
		ip addr add %s dev lo; ip route add local 10.50.0.0/24 dev lo src %[1]s
		mount --bind %s /etc/resolv.conf
		nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; }'
		nft 'add rule inet wall in iifname uplink meta l4proto tcp tcp sport != 8091 reject with tcp reset'`, agentIP, resolv))
	return w
}

// unreachable proves that address cannot be reached but through the tunnel.
func (w *world) unreachable(address string) {
	if conn, err := net.Dial("tcp", address); err == nil {
		_ = conn.Close()
		w.Fatalf("%s is reachable without the tunnel", address)
	}
}
