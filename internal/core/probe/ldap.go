package probe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/kegress/kegress/internal/core/fault"
)

// searchRootDSE asks what a directory tells anyone. A refusal shows as well that it is one.
func (p *probe) searchRootDSE(ctx context.Context, conn net.Conn) *finding {
	const subject = "a search of the root DSE, without a bind"
	start := time.Now()
	code, err := askLDAP(conn, rootDSESearch, searchDone)
	if err == nil && (code == ldapBusy || code == ldapUnavailable) {
		err = fmt.Errorf("%w, with LDAP result %d", errNotServing, code)
	}
	step(ctx, LDAP, subject, start, err)
	if err == nil {
		if code != ldapSuccess {
			p.note(fmt.Sprintf("LDAP result %d counts as a working path: the directory answered, and the probe does not bind", code))
		}
		return nil
	}
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("it closed the connection without an LDAP reply: %w", err)
	}
	found := &finding{err: blame(err, fault.BadReply)}
	switch {
	case errors.Is(err, errNotServing):
		found.check = "the directory's own log: the path to it works"
	case found.err.Hop == fault.Target && found.err.Cause != fault.TLSFailure:
		found.check = "that a directory listens on that port, and the URL's scheme: ldap:// is usually 389 or 3268, and ldaps:// 636 or 3269"
	}
	return found
}

// startTLS fails only if TLS is offered and does not work, or if the path breaks.
func (p *probe) startTLS(ctx context.Context, conn net.Conn) *finding {
	const absent = "the directory offers no StartTLS (%s); a client that needs TLS must use ldaps://"
	start := time.Now()
	code, err := askLDAP(conn, startTLSRequest, extendedResponse)
	switch {
	case err != nil:
		failure := blame(err, fault.BadReply)
		if failure.Hop != fault.Target {
			return &finding{err: failure}
		}
		p.note(fmt.Sprintf(absent, failure.Cause))
		return nil
	case code != ldapSuccess:
		p.note(fmt.Sprintf(absent, fmt.Sprint("LDAP result ", code)))
		return nil
	}
	step(ctx, LDAP, "StartTLS", start, nil)
	_, found := p.handshake(ctx, conn)
	return found
}
