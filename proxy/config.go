package proxy

import (
	"github.com/kegress/kegress/internal/core/dialer"
	"github.com/kegress/kegress/internal/core/names"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/internal/core/secrets"
)

// The settings. Only Config.Konnectivity is required. Each type's fields are described where it is declared.
type (
	// Config describes a [Dialer].
	Config = dialer.Config
	// Konnectivity describes the tunnel, and the gateway behind it.
	Konnectivity = dialer.Konnectivity
	// Upstream describes the customer's proxy, or the management cluster's.
	Upstream = route.Upstream
	// Routing holds the choices that a [Decision] rests on.
	Routing = route.Routing
	// Rule sends the targets that match its Pattern by its Route.
	Rule = route.Rule
	// DNS says how names bound for the tunnel are resolved.
	DNS = names.DNS
	// PEM is certificates or a key, as a File or as Bytes.
	PEM = secrets.PEM
	// TLSProfile holds the MinVersion and CipherSuites of a tls.Config.
	TLSProfile = secrets.Profile
)

// Defaults returns a Config with each default spelled out, to add to a list rather than replace it.
func Defaults() Config { return dialer.Defaults() }
