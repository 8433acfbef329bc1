package proxy

import "github.com/kegress/kegress/internal/core/fault"

// Hop is the part of the path that failed.
type Hop = fault.Hop

// The hops.
const (
	HopClient          = fault.Client
	HopKegress         = fault.Kegress
	HopKonnectivity    = fault.Konnectivity
	HopAgent           = fault.Agent
	HopGateway         = fault.Gateway
	HopDNS             = fault.DNS
	HopLocalDNS        = fault.LocalDNS
	HopKubernetes      = fault.Kubernetes
	HopCustomerProxy   = fault.CustomerProxy
	HopManagementProxy = fault.ManagementProxy
	HopTarget          = fault.Target
)

// Cause is what went wrong at a hop. Test for one with errors.Is.
type Cause = fault.Cause

// The causes. They are also the values of the log's and the metrics' "result".
const (
	NoAgent        = fault.NoAgent
	Unreachable    = fault.Unreachable
	TLSFailure     = fault.TLSFailure
	NoSuchHost     = fault.NoSuchHost
	LookupFailed   = fault.LookupFailed
	Refused        = fault.Refused
	Timeout        = fault.Timeout
	ProxyForbidden = fault.ProxyForbidden
	ProxyAuth      = fault.ProxyAuth
	ProxyFailure   = fault.ProxyFailure
	BadReply       = fault.BadReply
	BadRequest     = fault.BadRequest
	TooLarge       = fault.TooLarge
	BadConfig      = fault.BadConfig
	Denied         = fault.Denied
	Loop           = fault.Loop
	Overloaded     = fault.Overloaded
	Canceled       = fault.Canceled
	Stalled        = fault.Stalled
	Broken         = fault.Broken
)

// Error is a failed dial, request or stream. It never holds credentials.
type Error struct {
	Hop   Hop
	Cause Cause
	// Err has the detail. It may be nil.
	Err error
}

func (e *Error) Error() string { return fault.New(e.Hop, e.Cause, e.Err).Error() }

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

// Is matches e's Cause.
func (e *Error) Is(other error) bool { return other == error(e.Cause) }

// Timeout reports whether the cause is [Timeout].
func (e *Error) Timeout() bool { return e.Cause == Timeout }

func export(e *fault.Error) error { return &Error{e.Hop, e.Cause, e.Err} }
