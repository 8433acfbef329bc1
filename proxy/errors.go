package proxy

import "github.com/kegress/kegress/internal/core/fault"

// Hop is the part of the path that failed.
type Hop string

// The hops.
const (
	HopClient          Hop = "client"
	HopKegress         Hop = "kegress"
	HopKonnectivity    Hop = "konnectivity"
	HopAgent           Hop = "agent"
	HopGateway         Hop = "gateway"
	HopDNS             Hop = "dns"
	HopLocalDNS        Hop = "local-dns"
	HopKubernetes      Hop = "kube-api"
	HopCustomerProxy   Hop = "customer-proxy"
	HopManagementProxy Hop = "mgmt-proxy"
	HopTarget          Hop = "target"
)

// Cause is what went wrong at a hop. Test for one with errors.Is.
type Cause string

// The causes. They are also the values of the log's and the metrics' "result".
const (
	NoAgent        Cause = "no-agent"
	Unreachable    Cause = "unreachable"
	TLSFailure     Cause = "tls-failure"
	NoSuchHost     Cause = "no-such-host"
	LookupFailed   Cause = "lookup-failed"
	Refused        Cause = "refused"
	Timeout        Cause = "timeout"
	ProxyForbidden Cause = "proxy-403"
	ProxyAuth      Cause = "proxy-407"
	ProxyFailure   Cause = "proxy-failure"
	BadReply       Cause = "bad-reply"
	BadRequest     Cause = "bad-request"
	TooLarge       Cause = "header-too-large"
	BadConfig      Cause = "bad-config"
	Denied         Cause = "denied"
	Loop           Cause = "loop"
	Overloaded     Cause = "overloaded"
	Canceled       Cause = "canceled"
	Stalled        Cause = "stalled"
	Broken         Cause = "broken"
)

func (c Cause) Error() string { return fault.Cause(c).Error() }

// Error is a failed dial, request or stream. It never holds credentials.
type Error struct {
	Hop   Hop
	Cause Cause
	// Err has the detail. It may be nil.
	Err error
}

func (e *Error) Error() string {
	return fault.New(fault.Hop(e.Hop), fault.Cause(e.Cause), e.Err).Error()
}

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

// Is matches e's Cause.
func (e *Error) Is(other error) bool { return other == error(e.Cause) }

// Timeout reports whether the cause is [Timeout].
func (e *Error) Timeout() bool { return e.Cause == Timeout }

func export(e *fault.Error) error { return &Error{Hop(e.Hop), Cause(e.Cause), e.Err} }
