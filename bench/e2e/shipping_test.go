//go:build e2e

package e2e

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/pki"
	"github.com/kegress/kegress/bench/internal/process"
)

func (w *world) checkManifests(t *testing.T) {
	for _, example := range []string{"oauth", "cloud-controller"} {
		dir := "../../deploy/" + example
		w.kubectl("create", "namespace", example)
		w.kubectl("apply", "--validate=strict", "--namespace", example, "--kustomize", dir)
		got := w.kubectl("get", "deployments", "--namespace", example, "--output",
			"jsonpath={range ..initContainers[*]}{.image} {.restartPolicy} {.startupProbe.httpGet.path} {.livenessProbe.httpGet.path}{end}")
		if want := "registry.example/kegress:v0.1.0 Always /readyz /healthz"; got != want {
			t.Errorf("%s: stored as %q, want %q", example, got, want)
		}
		sh(t, w.kegress, "check", "--config", dir+"/config.yaml", "--ca-cert-path", w.path("ca.crt"), "--tls-cert-path", w.path("client.crt"), "--tls-key-path", w.path("client.key"))
	}
	if got := w.kubectl("get", "deployments", "--namespace=cloud-controller", "--output=yaml"); strings.Contains(got, "secret") {
		t.Errorf("the cloud controller is given credentials:\n%s", got)
	}

	w.write("own/app.yaml", strings.Replace(repoFile(t, "deploy/oauth/deployment.yaml"), "      containers:", "      volumes: [{name: kubeconfig, secret: {secretName: its-own}}]\n      containers:", 1))
	w.write("own/kustomization.yaml", "resources: [app.yaml]\ncomponents: [sidecar]\n")
	sh(t, "cp", "-r", "../../deploy/sidecar", w.path("own"))
	if got := w.kubectl("create", "--dry-run=server", "--kustomize", w.path("own"), "--output", `jsonpath={..volumes[?(@.name=="kubeconfig")].secret.secretName}`); got != "its-own" {
		t.Errorf("an application's own volume has become %q", got)
	}

	w.kubectl("apply", "--validate=strict", "--namespace=oauth", "--filename=../../deploy/least-privilege")
}

// builderScript makes an image of this machine's shell and CA bundle. Go and its caches are mounted in.
const builderScript = `
root=$1/builder; mkdir -p $root/tmp $root/etc/ssl/certs
for file in /bin/sh /bin/ln /bin/mkdir /bin/cp; do cp --parents -L $file $(ldd $file | grep -o '/[^ ]*') $root; done
cp /etc/ssl/certs/ca-certificates.crt $root/etc/ssl/certs/
shift
c=$("$@" from scratch)
"$@" add -q $c $root /
"$@" config --env PATH=/goroot/bin:/bin --env GOMODCACHE=/gomod --env GOCACHE=/gocache --env GOPROXY=off --env GOTOOLCHAIN=local $c
"$@" commit -q $c localhost/builder
`

func TestImage(t *testing.T) {
	dir := t.TempDir()
	buildah := []string{"buildah", "--storage-driver", "vfs", "--root", dir + "/root", "--runroot", dir + "/run"}
	run := func(args ...string) string {
		return strings.TrimSpace(sh(t, append(slices.Clone(buildah), args...)...))
	}
	sh(t, append([]string{"sh", "-ec", builderScript, "sh", dir}, buildah...)...)
	goEnv := strings.Fields(sh(t, "go", "env", "GOROOT", "GOMODCACHE", "GOCACHE"))
	roots := map[string]string{}
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		if testing.Short() && arch != runtime.GOARCH {
			continue // it takes minutes to compile
		}
		run("build", "--isolation", "chroot", "--pull-never", "--platform", "linux/"+arch, "--tag", "localhost/kegress:"+arch,
			"--build-arg", "BUILDER=localhost/builder", "--build-arg", "BUILDER_PLATFORM=linux/"+runtime.GOARCH, "--build-arg", "VERSION=e2e",
			"-v", goEnv[0]+":/goroot:ro", "-v", goEnv[1]+":/gomod", "-v", goEnv[2]+":/gocache", "../..")
		if got := run("inspect", "--type", "image", "--format", "{{.OCIv1.Architecture}} {{.OCIv1.Config.User}}", "localhost/kegress:"+arch); got != arch+" 65532:65532" {
			t.Errorf("the image is %q", got)
		}
		roots[arch] = run("mount", run("from", "--pull-never", "--arch", arch, "localhost/kegress:"+arch))
		binary := labtest.Must(elf.Open(roots[arch] + "/usr/bin/kegress"))(t)
		if binary.Machine != machine || binary.Section(".interp") != nil {
			t.Errorf("the %s binary is for %s, or not static", arch, binary.Machine)
		}
		_ = binary.Close()
		for _, file := range []string{"/etc/ssl/certs/ca-certificates.crt", "/usr/bin/kegress-inject", "/licenses/go/LICENSE", "/licenses/google.golang.org/grpc@v1.82.1/NOTICE.txt"} {
			labtest.Must(os.Stat(roots[arch] + file))(t)
		}
	}
	runAsHyperShiftDoes(t, dir, roots[runtime.GOARCH])
}

// runAsHyperShiftDoes starts the image's files at HyperShift's command path and
// mounts, read-only and not as root.
func runAsHyperShiftDoes(t *testing.T, dir, root string) {
	ca := pki.New("CA", false)
	pair := ca.Issue("client")
	for name, data := range map[string][]byte{"proxy-ca/ca.crt": ca.PEM, "proxy-client/tls.crt": pair.Cert, "proxy-client/tls.key": pair.Key} {
		path := filepath.Join(root, "etc/konnectivity", name)
		labtest.Check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644)))
	}
	sh(t, "ip", "link", "set", "lo", "up")
	script := fmt.Sprintf(`mount --bind -o ro %s %[1]s; exec chroot --userspec=65532:65532 %[1]s "$@"`, root)
	in := []string{"unshare", "--mount", "sh", "-ec", script, "sh"}
	p := labtest.Must(process.Start(append(slices.Clone(in), "/usr/bin/control-plane-operator", "konnectivity-socks5-proxy", "run"), nil, dir+"/log", nil))(t)
	defer p.Kill()
	labtest.Check(t, p.Await(func() error { return exec.Command(in[0], append(in[1:], "/usr/bin/kegress", "ready")...).Run() }))
	labtest.Eventually(t, 5*time.Second, func() error {
		if !strings.Contains(p.Log(), `"version":"e2e"`) {
			return fmt.Errorf("it logged: %s", p.Log())
		}
		return nil
	})
}
