package probe

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/gateway"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/route"
)

// Way mirrors proxy.ProbeWay.
type Way struct {
	Target, Gateway string
	Took            time.Duration
	Failure         *fault.Error
}

// compareWays walks to the target again, by each gateway and by an agent. It returns found, or what that has shown it to be.
// Unless it is asked for, it does so only for a failure through a gateway, and only by an agent.
func (p *probe) compareWays(ctx context.Context, to target.Target, class route.Class, found *finding) *finding {
	client := p.dialer.Gateway()
	if client == nil || !p.decision.Gateway {
		return found
	}
	suspect := lastGateway(trace.From(ctx).Steps())
	suspected := suspect != "" && found != nil && mayBeTheGateways(found.err)
	var ways []gateway.Way
	switch {
	case p.eachWay:
		ways = client.ByGateway(trace.With(ctx, nil))
	case !suspected:
		return found
	}
	ways = append(ways, client.ByAgent())

	results := make([]Way, len(ways))
	var wg sync.WaitGroup
	for i, way := range ways {
		wg.Go(func() { results[i] = p.walkBy(ctx, way, to, class) })
	}
	wg.Wait()
	works := slices.ContainsFunc(results, func(w Way) bool { return w.Failure == nil && w.Gateway != suspect })
	p.noteWays(results)
	p.result.Ways = results
	if !suspected || !works {
		return found
	}
	// A fault that has passed is not the gateway's.
	again := slices.IndexFunc(results, func(w Way) bool { return w.Gateway == suspect })
	if again >= 0 && results[again].Failure == nil {
		return found
	}
	detail := fmt.Errorf("it works by another way, but not by %s: %w", suspect, found.err)
	return &finding{fault.New(fault.Gateway, found.err.Cause, detail), gatewayAdvice}
}

const gatewayAdvice = "the firewalls, egress policies and MTU between that gateway's pod and the target; " +
	"a list of allowed sources must have each node that a gateway can run on"

// lastGateway names the one that has made the stream's own dial, or failed to.
func lastGateway(steps []trace.Step) string {
	for _, s := range slices.Backward(steps) {
		if s.Stage == trace.Agent && s.Gateway != nil {
			return s.Gateway.String()
		}
		if s.Stage == trace.Agent {
			break
		}
	}
	return ""
}

// mayBeTheGateways reports a failure that can depend on where a connection comes from.
func mayBeTheGateways(failure *fault.Error) bool {
	beyond := failure.Hop == fault.Target || failure.Hop == fault.CustomerProxy
	causes := []fault.Cause{fault.Timeout, fault.Refused, fault.Unreachable, fault.Broken, fault.ProxyForbidden}
	return beyond && slices.Contains(causes, failure.Cause)
}

func (p *probe) walkBy(ctx context.Context, way gateway.Way, to target.Target, class route.Class) Way {
	other := *p
	other.result = new(Result)
	other.next = nil
	start := time.Now()
	found := other.stream(path.OnlyBy(trace.With(ctx, new(trace.Trace)), way.Carrier), to, class)
	result := Way{Target: p.decision.Target.String(), Gateway: way.Gateway, Took: time.Since(start)}
	if found != nil {
		result.Failure = fault.New(found.err.Hop, found.err.Cause, printableError(found.err.Err))
	}
	return result
}

// noteWays tells of each way that fails beside one that works.
func (p *probe) noteWays(ways []Way) {
	if !slices.ContainsFunc(ways, func(w Way) bool { return w.Failure == nil }) {
		return
	}
	for _, w := range ways {
		switch {
		case w.Failure == nil:
		case w.Gateway != "":
			p.note(w.Gateway + " cannot reach " + w.Target + ", though another way can; check " + gatewayAdvice)
		case w.Failure.TunnelDown():
			p.note("no agent answers. Logins need none, but kube-apiserver's exec, logs and webhooks do")
		default:
			p.note("an agent cannot reach " + w.Target + ", though a gateway can; logins then depend on the gateway")
		}
	}
}
