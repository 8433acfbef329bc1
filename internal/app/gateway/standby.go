package gateway

import (
	"context"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/kegress/kegress/internal/app/gateway/attach"
	"github.com/kegress/kegress/internal/app/kube"
	"github.com/kegress/kegress/internal/base/mux"
)

// A pod that tolerates every taint is put back on a node that is being drained, so the usual gateways tolerate none.
// A standby does, and drains pass it over. Its streams would end with its node, so it serves only where they cannot run.

// standBy follows a Deployment until ctx ends, and has s serve while that has no replica available.
func standBy(ctx context.Context, api *kube.Client, deployment string, s *Server) {
	namespace, name, _ := strings.Cut(deployment, "/")
	complain := rate.Sometimes{Interval: 10 * time.Minute}
	for serving := false; ctx.Err() == nil; {
		reading, cancel := context.WithTimeout(ctx, readTimeout)
		available, err := api.AvailableReplicas(reading, namespace, name)
		cancel()
		switch {
		case ctx.Err() != nil:
		case err != nil:
			complain.Do(func() {
				s.Log.Warn("the Deployment to stand by for cannot be read", "deployment", deployment, "error", err)
			})
		case serving != (available == 0):
			serving = !serving
			s.Log.Info("the standby has changed its part", "deployment", deployment, "available", available, "serving", serving)
			s.setStandingBy(!serving)
		}
		select {
		case <-time.After(mux.Jitter(followEvery)):
		case <-ctx.Done():
		}
	}
}

// setStandingBy has sidecars take their new streams to another gateway, or ends that.
func (s *Server) setStandingBy(standingBy bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.standingBy = standingBy
	s.offer()
}

// offer runs with mu held.
func (s *Server) offer() {
	if attached, ok := s.listener.(*attach.Listener); ok {
		attached.Offer(!s.standingBy && !s.draining)
	}
}
