// Package dial runs a dial's attempts. It alone staggers them, races them, and sends first bytes again.
//
//	result, err := runner.Run(ctx, func(ctx context.Context, d *dial.Dial) error {
//		err := d.Try(throughTheTunnel)
//		if err != nil && d.CanGoOn() {
//			err = d.Try(fromThisNetwork)
//		}
//		return err
//	})
//
// Try returns only when an attempt has connected, or all have failed. Run may return sooner.
//
// An old Konnectivity server answers 200 before it dials, and says nothing more if the dial succeeds. The caller
// must therefore speak first. Run then returns a connection that keeps the caller's first bytes, while the
// function goes on. If that dial fails, Try goes on as after any failure, and the next stream is sent the kept
// bytes. If the function fails in the end, Read and Write return its error.
//
// Bytes are sent again only if the target cannot have read them, or if they are repeatable: a TLS ClientHello,
// an LDAP StartTLS request, or whatever a caller sends under [Repeatable].
//
//	dial.go     Run, and the turn to have the caller's bytes
//	ways.go     TryWays, which staggers lists: a gateway's, and then the agents'
//	guess.go    a way to the address that a name last had, beside its lookup
//	list.go     Try, which staggers a list of attempts
//	attempt.go  one attempt, from its first stream to its outcome
//	ahead.go    repeatable bytes for a stream that is not yet known to be a right one
//	race.go     the rivals of a stream whose answer is overdue
//	conn.go     the connection that keeps first bytes
//	hedge.go    tries that run side by side, for all of the above, and for DNS and the gateway
//	history.go  how recent attempts have ended
//	marks.go    what a caller says of its dial
//	link.go     how slow the way to the data plane is
package dial
