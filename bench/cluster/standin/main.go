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

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

func main() {
	stopping, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	switch filepath.Base(os.Args[0]) {
	case "kegress": // a release that passes for kegress, and whose sidecars do not start
		return
	case "control-plane-operator":
		os.Exit(1)
	case "oauth-server":
		go func() { log.Fatal(http.ListenAndServe(":6443", http.HandlerFunc(logIn))) }()
		defer time.Sleep(3 * time.Second) // for its Service to drop it
	case "aws-cloud-controller-manager":
		askAWS(stopping)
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

// askAWS trades its token for credentials and uses them, with the SDK's own defaults. It does not try twice.
func askAWS(ctx context.Context) {
	settings, err := config.LoadDefaultConfig(ctx, config.WithRetryMaxAttempts(1))
	if err != nil {
		log.Fatal(err)
	}
	caller, err := sts.NewFromConfig(settings).GetCallerIdentity(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("account", *caller.Account)
}
