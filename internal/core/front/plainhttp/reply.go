package plainhttp

import (
	"errors"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/kegress/kegress/internal/base/httphead"
	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/relay"
)

// reply is the part of an exchange that goes back to the client.
type reply struct {
	download *message
	resp     *http.Response
	reason   string
	// keepUpstream keeps the end of the exchange from closing the upstream, if it is not too late.
	keepUpstream func() bool
	// unanswered is set if a kept upstream ended without a byte of a reply. The
	// client is given the same, and decides for itself whether to ask again.
	unanswered bool
	// waitUntil is when the wait for the head ends.
	waitUntil time.Time
	// lastReply is set if the client is told that the connection will close.
	lastReply bool
	// lender is set while the reply has borrowed room for a long head.
	lender *memory.Pool
}

// borrowForHead waits for other long heads to pass.
func (x *exchange) borrowForHead() error {
	place := x.conn.Client.Place()
	if x.lender != nil || !place.Limited() {
		return nil
	}
	heads := &place.Budget().Heads
	giveUp := time.Now().Add(memory.MaxWait)
	for !heads.Borrow(memory.LongHead) {
		if time.Now().After(giveUp) || x.ctx.Err() != nil {
			return fault.Newf(fault.Kegress, fault.Overloaded, "its memory limit has had no room for a reply's long head")
		}
		time.Sleep(10 * time.Millisecond)
	}
	x.lender = heads
	return nil
}

func (x *exchange) repayForHead() {
	if x.lender != nil {
		x.lender.Return(memory.LongHead)
		x.lender = nil
	}
}

// awaitReply reads up to the final reply's head, and passes interim replies on.
func (x *exchange) awaitReply() *fault.Error {
	u := x.upstream
	x.download.src = &u.Prefixed
	defer func() { _ = u.SetReadDeadline(time.Time{}) }()
	x.waitFrom(time.Now())
	for first := true; ; first = false {
		if failure := x.readHead(first); failure != nil {
			return failure
		}
		switch status := x.resp.StatusCode; {
		case status == http.StatusSwitchingProtocols && (len(x.request.upgrade) == 0 || x.resp.Header["Upgrade"] == nil):
			return fault.Newf(x.plan.Peer(), fault.BadReply, "it switched protocols unasked")
		case status == http.StatusSwitchingProtocols:
			return nil
		case status >= http.StatusOK:
			if proxy := x.plan.Proxy(); proxy != nil {
				return proxy.Refusal(x.resp)
			}
			return nil
		case x.request.ProtoAtLeast(1, 1):
			x.download.writeHead(x.statusLine(), x.resp.Header)
			_ = x.download.out.Flush() // the final reply reports a failure
		}
	}
}

// waitFrom sets the deadline for the reply's head, and reports whether it is still ahead.
func (x *exchange) waitFrom(start time.Time) bool {
	x.waitUntil = start.Add(path.ReplyTimeout)
	_ = x.upstream.SetReadDeadline(x.waitUntil)
	return time.Now().Before(x.waitUntil)
}

// waitLonger is asked after a timeout. The wait counts from the end of the upload.
func (x *exchange) waitLonger() bool {
	switch {
	case time.Now().Before(x.waitUntil): // it was a dial's, which can come this late
		return false
	case !x.uploading():
		return x.waitFrom(x.uploadEnd)
	case x.conn.Client.Peer().Gone: // an upload that nobody reads never gets as far as the client's end
		x.cancel(relay.ErrClientGone)
		return false
	}
	return x.waitFrom(time.Now())
}

func (x *exchange) readHead(first bool) *fault.Error {
	u := x.upstream
	head, err := u.awaitHead(x.borrowForHead)
	for errors.Is(err, os.ErrDeadlineExceeded) && x.waitLonger() {
		head, err = u.awaitHead(x.borrowForHead)
	}
	if err == nil {
		_, err = head.Status()
	}
	if err != nil {
		x.unanswered = first && u.used && len(u.Pending) == 0 && !errors.Is(err, os.ErrDeadlineExceeded)
		if x.unanswered {
			return x.blame(err, fault.Broken)
		}
		return x.blame(err, fault.BadReply)
	}
	x.resp, err = http.ReadResponse(x.download.in, x.request.Request)
	if err != nil || !mendFields(x.resp, head) {
		// err quotes the reply, which may repeat the request's credentials.
		return x.blame(errors.New("a field or the body's framing is malformed"), fault.BadReply)
	}
	x.download.unread()
	x.reason = strings.Clone(head.Reason())
	if !httpguts.ValidHeaderFieldValue(x.reason) {
		x.reason = ""
	}
	h := x.resp.Header
	if head.Get("Cache-Control") == "" {
		delete(h, "Cache-Control") // net/http makes one of Pragma
	}
	upgrade, challenges := h["Upgrade"], h["Proxy-Authenticate"]
	dropHopByHop(h, slices.Collect(head.Values("Connection")))
	if x.resp.StatusCode == http.StatusSwitchingProtocols {
		h["Upgrade"] = upgrade
	} else if x.resp.StatusCode == http.StatusUpgradeRequired && upgrade != nil { // RFC 9110, 15.5.22
		h["Upgrade"], h["Connection"] = upgrade, []string{"Upgrade"}
	}
	if x.resp.StatusCode == http.StatusProxyAuthRequired && x.plan.Proxy() != nil {
		h["Proxy-Authenticate"] = challenges // for Refusal; the client never gets this reply
	}
	return nil
}

// mendFields removes a space before a colon (RFC 9112, 5.1). It fails if
// net/http has overlooked a field that frames the body (6.1).
func mendFields(resp *http.Response, head httphead.Head) bool {
	for name, values := range resp.Header {
		if !strings.HasSuffix(name, " ") {
			continue
		}
		mended := http.CanonicalHeaderKey(strings.TrimRight(name, " "))
		if mended == "Content-Length" || mended == "Transfer-Encoding" {
			return false
		}
		delete(resp.Header, name)
		resp.Header[mended] = append(resp.Header[mended], values...)
	}
	return resp.ProtoAtLeast(1, 1) || resp.Body == http.NoBody || !head.Has("Transfer-Encoding")
}

func (x *exchange) statusLine() string {
	return "HTTP/1.1 " + strconv.Itoa(x.resp.StatusCode) + " " + x.reason
}

// sendHead frames the reply for this client.
func (x *exchange) sendHead(h http.Header) {
	modern := x.request.ProtoAtLeast(1, 1)
	// A connection made in the tunnel's place is not kept, so that the next request tries the tunnel.
	fellBack := x.upstream != nil && x.upstream.conn.Info().Fallback
	x.lastReply = x.resp.Close || x.request.Close || !modern || x.conn.Draining.Err() != nil || fellBack
	if x.lastReply {
		h.Add("Connection", "close")
	}
	x.download.chunked = x.resp.Body != http.NoBody && x.resp.ContentLength < 0 && modern
	if x.download.chunked {
		h.Set("Transfer-Encoding", "chunked")
	} else {
		delete(h, "Trailer")
	}
	if h["Date"] == nil { // RFC 9110, 6.6.1
		h.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	}
	x.download.writeHead(x.statusLine(), h)
	// The body may take long.
	clear(h)
	clear(x.resp.Header)
	x.repayForHead()
}

// sendReply says why the reply did not reach the client whole, if it did not.
func (x *exchange) sendReply() *fault.Error {
	received := x.rec.Received
	if x.request.forKegress {
		received = func(int) {} // it has no route to be counted under
	}
	err := passReply(x.resp, x.sendHead, x.download, received)
	x.download.unread()
	if err != nil {
		_ = x.download.out.Flush()
		return x.blame(fault.WithoutQuote(err), fault.Broken)
	}
	if x.download.finish(x.resp.Trailer) != nil {
		return relay.ErrClientGone
	}
	return nil
}

// framed reports whether a client can tell that the reply was cut, without a reset.
func (x *exchange) framed() bool {
	return x.failure == nil && (x.download.chunked || x.resp.ContentLength >= 0)
}
