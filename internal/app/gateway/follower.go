package gateway

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/app/kube"
)

const (
	// The agents' DaemonSet is read again at the first look after followEvery, and sooner while it has never been.
	followEvery = 30 * time.Second
	readTimeout = 3 * time.Second
)

// follower takes the agents' way. It keeps the last one while the API server is away.
type follower struct {
	daemonSet string
	log       *slog.Logger
	api       *kube.Client

	mu          sync.Mutex
	way         wayOut
	differences []string
	err         error
	next        time.Time
}

func (f *follower) find(ctx context.Context) (wayOut, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Now().Before(f.next) {
		return f.way, f.err
	}
	err := f.follow(ctx)
	f.next = time.Now().Add(followEvery)
	switch {
	case err == nil:
		f.err = nil
	case f.way.ContextDialer == nil:
		f.err = fmt.Errorf("the DaemonSet %s: %w", f.daemonSet, err)
		f.next = time.Now().Add(readTimeout)
	default:
		f.log.Warn("the agents' DaemonSet cannot be read; keeping the last good address", "daemonset", f.daemonSet, "error", err)
	}
	return f.way, f.err
}

func (f *follower) follow(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	namespace, name, _ := strings.Cut(f.daemonSet, "/")
	agents, err := f.api.Agents(ctx, namespace, name)
	if err != nil {
		return err
	}
	way, err := newWayOut(agents)
	if err != nil {
		return err
	}
	if way.to != f.way.to {
		f.log.Info("the agents' servers are at "+way.to.String(), "daemonset", f.daemonSet)
	}
	for _, difference := range agents.Differences {
		if !slices.Contains(f.differences, difference) {
			f.log.Warn("the gateway cannot follow the agents in all: "+difference, "daemonset", f.daemonSet)
		}
	}
	f.way = way
	f.differences = agents.Differences
	return nil
}
