// Standin plays, by the name that it is run as, the programs of a control plane that the cluster test cannot build.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

func main() {
	stopping, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	name := filepath.Base(os.Args[0])
	switch name {
	case "kegress": // a release that passes for kegress, and whose sidecars do not start
		return
	case "control-plane-operator":
		os.Exit(1)
	case "oauth-server":
		go func() { log.Fatal(http.ListenAndServe(":6443", http.HandlerFunc(logIn))) }()
		defer time.Sleep(3 * time.Second) // for its Service to drop it
	}
	if ask := clouds[name]; ask != nil {
		answer, err := ask(stopping, os.Getenv("MOCK"))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("the cloud says", answer)
	}
	<-stopping.Done()
}

// logIn asks the identity provider for a token, through the sidecar in HTTPS_PROXY.
func logIn(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/login" {
		return
	}
	client := &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}}
	resp, err := client.Get("https://login.acme.example/token")
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer resp.Body.Close()
	_, _ = io.Copy(w, resp.Body)
}
