//go:build cluster

package cluster

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/kegress/kegress/bench/internal/labtest"
)

// registry is registry.test, so that the kubelet really pulls.
type registry struct {
	*node
	// content has each blob by its digest, and each manifest by that and by "name:tag".
	content sync.Map
}

func (n *node) serve(port string, handler http.Handler, certificate string) {
	l, server := labtest.Must(net.Listen("tcp", nodeIP+":"+port))(n), &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	n.Cleanup(func() { _ = server.Close() })
	if certificate == "" {
		go func() { _ = server.Serve(l) }()
	} else {
		go func() { _ = server.ServeTLS(l, n.path(certificate+".crt"), n.path(certificate+".key")) }()
	}
}

func digest(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

const manifestType = "application/vnd.oci.image.manifest.v1+json"

func (n *node) startRegistry() *registry {
	r, routes := &registry{node: n}, http.NewServeMux()
	routes.HandleFunc("/v2/{name}/{kind}/{reference}", func(w http.ResponseWriter, request *http.Request) {
		key := request.PathValue("reference")
		if !strings.HasPrefix(key, "sha256:") {
			key = request.PathValue("name") + ":" + key
		}
		data, ok := r.content.Load(key)
		if !ok {
			http.NotFound(w, request)
			return
		}
		w.Header().Set("Content-Type", manifestType)
		http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(data.([]byte)))
	})
	n.serve("5000", routes, "")

	read := func(file string) []byte { return labtest.Must(os.ReadFile(file))(n) }
	sidecars := []string{"kegress", "control-plane-operator", "konnectivity-socks5-proxy", "konnectivity-https-proxy"}
	// The Dockerfile's last stage. Under another name it plays HyperShift's image too.
	r.push([]string{"kegress:v0.1.0", "kegress:v0.2.0", "kegress:withdrawn", "hypershift:v1"},
		program{read(repo + "/bin/kegress"), sidecars}, program{read(repo + "/bin/kegress-inject"), []string{"kegress-inject"}})
	played := append([]string{"pause", "oauth-server"}, sidecars...)
	for _, cloud := range clouds {
		played = append(played, path.Base(cloud.command))
	}
	r.push([]string{"standin:v1", "kegress:broken"}, program{read(state + "/standin"), played})
	r.push([]string{"konnectivity:v1"},
		program{read(repo + "/bin/konnectivity/v0.30.3/server"), []string{"proxy-server"}}, program{read(repo + "/bin/konnectivity/v0.30.3/agent"), []string{"proxy-agent"}})
	return r
}

// program is in /usr/bin under each of its names.
type program struct {
	binary []byte
	names  []string
}

func (r *registry) push(tags []string, programs ...program) {
	var layer bytes.Buffer
	files := tar.NewWriter(&layer)
	add := func(header tar.Header, data []byte) {
		header.Mode, header.Size = 0o755, int64(len(data))
		labtest.Check(r, files.WriteHeader(&header))
		labtest.Must(files.Write(data))(r)
	}
	add(tar.Header{Name: "bin", Typeflag: tar.TypeSymlink, Linkname: "usr/bin"}, nil)
	add(tar.Header{Name: "etc/ssl/certs/ca-certificates.crt"}, r.ca.PEM) // so it plays a public CA
	for _, p := range programs {
		if loader := loaderOf(p.binary); loader != "" {
			add(tar.Header{Name: loader[1:]}, labtest.Must(os.ReadFile(loader))(r))
		}
		add(tar.Header{Name: "usr/bin/" + p.names[0]}, p.binary)
		for _, name := range p.names[1:] {
			add(tar.Header{Name: "usr/bin/" + name, Typeflag: tar.TypeSymlink, Linkname: p.names[0]}, nil)
		}
	}
	labtest.Check(r, files.Close())
	store := func(mediaType string, data []byte) string {
		r.content.Store(digest(data), data)
		return fmt.Sprintf(`{"mediaType": %q, "digest": %q, "size": %d}`, mediaType, digest(data), len(data))
	}
	config := fmt.Appendf(nil, `{"os": "linux", "architecture": %q, "rootfs": {"type": "layers", "diff_ids": [%q]},
		"config": {"User": "65532:65532", "Env": ["PATH=/usr/bin"], "Entrypoint": ["/usr/bin/%s"]}}`, runtime.GOARCH, digest(layer.Bytes()), programs[0].names[0])
	manifest := fmt.Appendf(nil, `{"schemaVersion": 2, "mediaType": %q, "config": %s, "layers": [%s]}`, manifestType,
		store("application/vnd.oci.image.config.v1+json", config), store("application/vnd.oci.image.layer.v1.tar", layer.Bytes()))
	store(manifestType, manifest)
	for _, tag := range tags {
		r.content.Store(tag, manifest)
	}
}

// loaderOf returns the path of the one that a position-independent program needs, or "".
func loaderOf(binary []byte) string {
	file, err := elf.NewFile(bytes.NewReader(binary))
	if err != nil || file.Section(".interp") == nil {
		return ""
	}
	path, _ := file.Section(".interp").Data() // it is in memory
	return strings.TrimRight(string(path), "\x00")
}
