package integration

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/pki"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/bench/internal/subject"
)

// ownKegress is a copy, which finds no other test's sidecar. cp makes it, so that no fork holds it open.
func ownKegress(t *testing.T) (program string, env []string) {
	program = t.TempDir() + "/kegress"
	run(t, 0, []string{"cp", strings.TrimSuffix(labtest.Kegress(t), ".sh"), program}, nil)
	return program, []string{"GORACE=atexit_sleep_ms=0"}
}

func TestCheckNamesWhatWouldNotWork(t *testing.T) {
	t.Parallel()
	kegress, env := ownKegress(t)
	dir, ca, other := t.TempDir(), pki.New("CA", false), pki.New("other", false)
	expired := ca.IssueUntil(time.Now().Add(-time.Hour), "old")
	encode := base64.StdEncoding.EncodeToString
	for name, text := range map[string]string{
		"ca.crt":    string(ca.PEM),
		"mixed.crt": string(ca.PEM) + string(other.Issue("a").TLS.Leaf.Raw), "der.crt": string(other.Issue("a").TLS.Leaf.Raw),
		"damaged.crt": string(ca.PEM) + string(other.PEM[:200]),
		"allow.yaml":  "allow: []",
		"ldap.yaml":   `monitor: ["ldaps://dc1/ou=Domain Users,dc=b?uid,cn?sub?(mail=*@b)", dc2:636]`,
		"kubeconfig": fmt.Sprintf(`{current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}], clusters: [{name: a, cluster: {server: "https://a"}}],
			users: [{name: a, user: {client-certificate-data: %s, client-key-data: %s}}]}`, encode(expired.Cert), encode(expired.Key)),
	} {
		labtest.Check(t, os.WriteFile(dir+"/"+name, []byte(text), 0o600))
	}
	labtest.Check(t, errors.Join(ca.Issue("good").Write(dir+"/good"), expired.Write(dir+"/old"), ca.IssueToClient("c").Write(dir+"/client"), ca.IssueBelow(time.Now().Add(-time.Hour), "a").Write(dir+"/chain")))
	taken := labtest.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer taken.Close()
	free, base := freeAddress(t), " --ca-cert-path=ca.crt --tls-cert-path=good.crt --tls-key-path=good.key --serving-port="+labtest.Must(process.FreePort())(t)+" "
	listener := "--listen=tls://" + free + " --listen-client-ca-path=ca.crt "
	for flags, c := range map[string]struct {
		want  string
		stops bool // serve does
	}{
		"":                   {want: "ok"},
		"--config=ldap.yaml": {want: "ok"},
		"--listen=" + free + " --admin-address=" + free:                         {"--listen and --admin-address both listen at " + free, true},
		"--listen=" + free + " --metrics-address=" + free[9:]:                   {"both listen", true},
		"--admin-address=" + taken.Addr().String():                              {"--admin-address: another program listens there", true},
		"--listen=unix:///nonexistent/socket":                                   {"its directory does not exist", true},
		"--tls-key-path=old.key":                                                {"the key must be that of the file's first certificate", true},
		"--tls-cert-path=good.key":                                              {"holds no PEM certificate", true},
		"--https-proxy=http://http://bob:pw@proxy:3128":                         {"its scheme twice", true},
		"--ca-cert-path=damaged.crt":                                            {want: fmt.Sprintf("damaged.crt, line %d: this entry is left out", bytes.Count(ca.PEM, []byte("\n"))+1)},
		"--https-proxy=http://http:/bob:pw@p:1":                                 {"its scheme twice", true},
		"--ca-cert-path=mixed.crt":                                              {want: "this entry is left out: it is in DER"},
		"--ca-cert-path=der.crt":                                                {"but DER", true},
		"--kubeconfig=kubeconfig":                                               {want: "the kubeconfig's client certificate expired on"},
		"--tls-cert-path=old.crt --tls-key-path=old.key":                        {want: "the client certificate expired on"},
		"--tls-cert-path=chain.crt --tls-key-path=chain.key":                    {want: "CN=intermediate"},
		listener + "--listen-cert-path=old.crt --listen-key-path=old.key":       {want: "the listener's certificate expired on"},
		listener + "--listen-cert-path=client.crt --listen-key-path=client.key": {want: "is not for a server"},
		"--config=allow.yaml":                                                   {want: "(--allow) are given, but empty"},
		"--allow=https://login.example.com/x":                                   {want: "all subdomains, with any path, on all ports"},
		"--rule=10.1.2.3/8=direct":                                              {want: "stands for all of 10.0.0.0/8"},
		"--no-proxy=172.16.XX.XX:443":                                           {want: `write "172.16.0.0/16"`},
		"--no-proxy=192.168.x.x":                                                {want: `write "192.168.0.0/16"`},
		"--allow=a.test --monitor=https://b.test":                               {want: "--monitor: b.test:443 is denied by --allow"},
		"--cloud-api-hosts=.cloud.test":                                         {want: "has no effect"},
	} {
		code := 1
		if c.want == "ok" {
			code = 0
		}
		run(t, code, within(dir, strings.Fields(kegress+" check"+base+flags)...), env, c.want)
		if c.stops {
			run(t, 1, within(dir, strings.Fields(kegress+" serve"+base+flags)...), env, c.want)
		}
	}
}

func TestEachCAOfAJoinedBundleIsTrusted(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	first, ours := string(pki.New("first", false).PEM), string(l.TunnelCA.PEM)
	p := newProber(t, subject.At(l, server), subject.Settings{})
	for _, bundle := range []string{
		"\ufeff" + first + "\ufeff" + ours, strings.TrimSpace(first) + ours, strings.TrimSpace(ours) + first, strings.ReplaceAll("  "+ours, "\n", "\r\n  "),
	} {
		labtest.Check(t, os.WriteFile(l.Path("joined.crt"), []byte(bundle), 0o600))
		run(t, 0, append(p.argv, "--ca-cert-path="+l.Path("joined.crt"), "ldap://dc.corp.test"), p.env, "root DSE")
	}
}

func TestCommandsAskTheRunningSidecar(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("--running needs Linux")
	}
	t.Parallel()
	kegress, env := ownKegress(t)
	file, admin := t.TempDir()+"/config.yaml", freeAddress(t)
	env = append(env, "KEGRESS_CONFIG="+file)
	settings := fmt.Sprintf("konnectivity-mode: none\nlisten: %s\nadmin-address: %s\n", freeAddress(t), admin)
	labtest.Check(t, os.WriteFile(file, []byte(settings), 0o600))
	p := labtest.Must(process.Start([]string{kegress, "serve"}, env, file+".log", nil))(t)
	t.Cleanup(p.Kill)
	labtest.Check(t, p.Await(process.Listening("tcp", admin)))
	s := sidecar{Endpoint: subject.Endpoint{Admin: admin, Process: p}, t: t}
	change := func(text string, inForce float64) {
		labtest.Check(t, os.WriteFile(file, []byte(text), 0o600))
		p.Signal(syscall.SIGHUP)
		s.metricIs("kegress_last_reload_successful", inForce)
	}
	run(t, 0, []string{kegress, "check"}, env, "ok")
	change(strings.Replace(settings, admin, freeAddress(t), 1)+"rule: a.test=deny", 0)
	run(t, 0, []string{kegress, "ready"}, env)
	change(settings+"rule: a.test=deny", 1)
	change(settings+"rlue: b.test=deny", 0)
	run(t, 0, []string{kegress, "ready"}, env)
	run(t, 0, []string{kegress, "ready", "--running"}, env[:1])
	run(t, 0, []string{kegress, "explain", "--running", "https://a.test"}, env, "route deny")
	run(t, 1, []string{kegress, "check", "--running"}, env, "did you mean rule?")
	p.Kill()
	run(t, 1, []string{kegress, "ready"}, env)
}

func TestAHealthCheckIsNoFailure(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	ca, address := pki.New("CA", false), freeAddress(t)
	s := startSidecar(t, subject.At(l, server), "serve --listen=tls://"+address+listenerFiles(t, l, ca, ca), subject.Settings{})
	s.logs("serving")
	for _, linger := range []int{0, 0, -1} {
		conn := labtest.Must(client.Dial(address))(t)
		time.Sleep(50 * time.Millisecond) // or the kernel may forget it before it is accepted
		labtest.Check(t, errors.Join(conn.SetLinger(linger), conn.Close()))
	}
	s.goes(lab.ViaTunnel, client.Connect, client.Echo, somewhere+":7")
	if s.logs(`"result":"ok"`); strings.Contains(s.Process.Log(), "WARN") {
		t.Error(s.Process.Log())
	}
}

func TestConnectEndsWithItsParent(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	s := startSidecar(t, subject.At(l, server), "serve", subject.Settings{})
	argv := s.commandOf("connect", "[db.corp.test]:7")
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Env, cmd.Stdin = s.Env, strings.NewReader("pause parent 0\n")
	out := labtest.Must(cmd.StdoutPipe())(t)
	labtest.Check(t, cmd.Start())
	if _, arrived := l.Journal.Await(lab.Arrival, "parent", patience); !arrived {
		t.Fatal("nothing arrived")
	}
	_ = out.Close()
	late := time.AfterFunc(patience, func() { _ = cmd.Process.Kill() })
	if _ = cmd.Wait(); !late.Stop() {
		t.Error("it waited for a reply that nobody would read")
	}
}
