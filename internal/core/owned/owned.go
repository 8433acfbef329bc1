// Package owned lets the program use what a proxy.Dialer owns, without making
// that part of the library's API.
package owned

import (
	xproxy "golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/core/names"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/record"
)

// Parts live as long as their Dialer, which closes them.
type Parts struct {
	Names   *names.Names
	Metrics *record.Metrics
	// Limits may be changed before the first dial.
	Limits *path.Limits
}

// By returns the parts of a *proxy.Dialer. Package proxy, which this one cannot import, sets it.
var By func(dialer xproxy.ContextDialer) Parts
