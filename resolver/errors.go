package resolver

import (
	"errors"
	"fmt"
)

// nameError is a server's failure to resolve one name, such as SERVFAIL. The
// way to the server works, so another name may still succeed.
type nameError string

func (e nameError) Error() string { return string(e) }

var errAliases = nameError(fmt.Sprintf("the name has a CNAME loop or more than %d aliases", maxAliases))

func isNameFailure(err error) bool {
	_, ok := errors.AsType[nameError](err)
	return ok
}

// dialError marks an error as the dialer's.
type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }

func isDialFailure(err error) bool {
	_, ok := errors.AsType[dialError](err)
	return ok
}

// isTunnelDown reports whether the dialer can reach no server at all.
func isTunnelDown(err error) bool {
	var tunnel interface{ TunnelDown() bool }
	return errors.As(err, &tunnel) && tunnel.TunnelDown()
}
