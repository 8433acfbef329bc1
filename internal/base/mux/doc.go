// Package mux is the protocol between a sidecar and the gateway: many streams in
// one session, each with its own flow control and half-close.
//
//	session, err := client.Connect(ctx)    // the sidecar
//	stream, err := session.Open("idp.example:443")
//	err = stream.Await(ctx)
//
//	_, _, err := server.Attach(conn)       // the gateway, for each connection
//
// A session is state at both ends. A transport is the connection under it, which
// can be replaced. A byte that is written goes this way:
//
//	Stream.out ── turns.go ──► Session.log ── transport.go ──► the peer's Stream.in
//	within the stream's        as frames, kept until         within its window,
//	window (window.go)         acknowledged (flight.go)      until it is read
//
// All three are queues, which are small unless a [Budget] lends more. Nothing is cut for memory.
// hello.go, segments.go and
// frames.go have the bytes, which format.md describes and later releases keep. The
// reader of a transport never waits for a stream, since that would hold up the agent.
//
// Session.mu guards a session, its transports and its streams. Unexported methods
// run with it held, unless they take it themselves.
package mux
