package proxy

import (
	"context"
	"errors"
	"slices"
	"strings"
)

// A pod-wide HTTPS_PROXY makes the sidecar its own upstream. To catch that at
// the first return, even by way of other proxies, everything sent to a proxy
// carries the client's Via fields and one that names this Dialer.

type viaKey struct{}

// ownLoopStatus is how a Server refuses a request that has come back.
const ownLoopStatus = "508 kegress: loop"

func withVia(ctx context.Context, via []string) context.Context {
	if len(via) == 0 {
		return ctx
	}
	return context.WithValue(ctx, viaKey{}, via)
}

func viaOf(ctx context.Context) []string {
	via, _ := ctx.Value(viaKey{}).([]string)
	return via
}

func (d *Dialer) viaChain(ctx context.Context) []string {
	return append(slices.Clip(viaOf(ctx)), "1.1 "+d.via)
}

func (d *Dialer) checkLoop(via []string) *Error {
	if slices.ContainsFunc(via, func(field string) bool { return strings.Contains(field, d.via) }) {
		return &Error{HopKegress, Loop, errors.New("an upstream proxy leads back to this kegress")}
	}
	return nil
}
