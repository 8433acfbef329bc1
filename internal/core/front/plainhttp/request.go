package plainhttp

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/kegress/kegress/internal/base/httphead"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/route"
)

// request is a client's request, checked and pointed at its target.
type request struct {
	*http.Request
	target target.Target
	class  route.Class
	// path is the path and query as the client spelled them. It is empty for the whole server.
	path string
	// upgrade lists the protocols that the client would switch to.
	upgrade []string
	// forKegress is set if it is to go no further.
	forKegress bool
}

// otherCoding is well framed, but not implemented (RFC 9112, 6.1).
var otherCoding = regexp.MustCompile(`(?i)^((x-)?(gzip|compress|deflate|br|zstd|identity)\s*,\s*)+chunked$`)

// parseRequest's errors quote nothing, since a URL or a field may hold credentials.
func parseRequest(head httphead.Head, in *bufio.Reader, stream *Stream) (*request, error) {
	if _, err := head.Target(); err != nil {
		return nil, err
	}
	parsed, err := http.ReadRequest(in)
	_, badEscape := errors.AsType[url.EscapeError](err)
	switch _, badURL := errors.AsType[*url.Error](err); {
	case badEscape:
		return nil, errors.New(`a "%" in the URL starts no escape; write it "%25"`)
	case badURL:
		return nil, errors.New("the URL is malformed")
	case err != nil && otherCoding.MatchString(strings.Join(slices.Collect(head.Values("Transfer-Encoding")), ",")):
		return nil, fault.ErrCoding
	case err != nil:
		return nil, errors.New("the method, a field or the body's framing is malformed")
	}
	r := &request{Request: parsed}
	if err := r.checkFields(head); err != nil {
		return nil, err
	}
	if head.Get("Cache-Control") == "" {
		delete(r.Header, "Cache-Control") // net/http makes one of Pragma
	}
	if r.path = r.RequestURI; r.URL.IsAbs() {
		_, rest, _ := strings.Cut(r.path, "://")
		r.path = rest[strings.IndexAny(rest+"/", "/?"):]
	}
	if r.path == "*" && r.Method == http.MethodOptions {
		r.path = ""
	} else if r.path != "" && r.path[0] == '?' || r.path == "" && r.Method != http.MethodOptions {
		r.path = "/" + r.path
	}
	switch {
	case r.Method == http.MethodConnect:
		return nil, errors.New("a stream to an HTTP port cannot carry a CONNECT")
	case r.path != "" && r.path[0] != '/':
		return nil, errors.New(`only OPTIONS may ask for "*"`)
	case r.URL.IsAbs() && r.URL.Host == "":
		return nil, errors.New("the URL has no host")
	case stream != nil:
		r.target, r.class = stream.Target, route.HTTP
	case r.RequestURI == "*":
		r.forKegress = true
	case !r.URL.IsAbs():
		return nil, errors.New("this is a proxy: the request needs an absolute URL")
	case r.URL.Scheme != "http" && r.URL.Scheme != "https":
		return nil, errors.New("the URL's scheme must be http or https")
	default:
		r.forKegress = r.countHop()
		r.target, r.class, err = route.TargetOf(r.URL)
	}
	if r.ProtoAtLeast(1, 1) && httpguts.HeaderValuesContainsToken(r.Header["Connection"], "upgrade") {
		r.upgrade = r.Header["Upgrade"]
	}
	return r, err
}

// checkFields refuses what two hops might read differently (RFC 9112, 3.2, 5.1 and 6.1).
func (r *request) checkFields(head httphead.Head) error {
	for name := range r.Header {
		if !httpguts.ValidHeaderFieldName(name) {
			return errors.New("a field's name is malformed")
		}
	}
	switch hosts := slices.Collect(head.Values("Host")); {
	case r.ProtoAtLeast(1, 1) && len(hosts) == 0:
		return errors.New("the Host field is missing")
	case len(hosts) > 0 && !httpguts.ValidHostHeader(hosts[0]):
		return errors.New("the Host field is malformed")
	case !r.ProtoAtLeast(1, 1) && head.Has("Transfer-Encoding"):
		return errors.New("HTTP/1.0 has no Transfer-Encoding")
	case r.ContentLength < 0 && head.Has("Content-Length"):
		return errors.New("it has both Content-Length and Transfer-Encoding")
	}
	return nil
}

// countHop applies Max-Forwards (RFC 9110, 7.6.2), and reports whether it was used up.
func (r *request) countHop() bool {
	left, err := strconv.ParseUint(r.Header.Get("Max-Forwards"), 10, 63)
	if err != nil || r.Method != http.MethodOptions && r.Method != http.MethodTrace {
		return false
	}
	if left > 0 {
		r.Header.Set("Max-Forwards", strconv.FormatUint(left-1, 10))
	}
	return left == 0
}

// ownReply answers an OPTIONS or a TRACE as its last recipient.
func (r *request) ownReply() *http.Response {
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Close: r.Body != http.NoBody}
	var body bytes.Buffer
	if r.Method == http.MethodTrace {
		resp.Header.Set("Content-Type", "message/http")
		u := *r.URL
		u.User = nil
		body.WriteString(r.Method + " " + u.String() + " " + r.Proto + "\r\nHost: " + r.Host + "\r\n")
		_ = r.Header.WriteSubset(&body, map[string]bool{"Authorization": true, "Proxy-Authorization": true, "Cookie": true})
		body.WriteString("\r\n")
	}
	resp.Header.Set("Content-Length", strconv.Itoa(body.Len()))
	resp.ContentLength, resp.Body = int64(body.Len()), io.NopCloser(&body)
	return resp
}

// authority is the target in canonical form, so that a proxy's rules see what
// kegress's did. Port 80 is spelled out if the client did so.
func (r *request) authority() string {
	if strings.HasSuffix(r.Host, ":80") || r.class != route.HTTP {
		return r.target.String()
	}
	return strings.TrimSuffix(r.target.String(), ":80")
}

// outbound returns the start of the head, up to and with Host, and makes r's fields those for the next hop.
func (r *request) outbound(toProxy bool) string {
	h := r.Header
	trailers := httpguts.HeaderValuesContainsToken(h["Te"], "trailers")
	settings := h["Http2-Settings"]
	dropHopByHop(h, h["Connection"])
	delete(h, "Host")
	if trailers && r.ProtoAtLeast(1, 1) {
		h["Te"], h["Connection"] = []string{"trailers"}, []string{"TE"}
	}
	if len(r.upgrade) > 0 {
		h["Upgrade"], h["Connection"] = r.upgrade, append(h["Connection"], "Upgrade")
	}
	// A server must refuse h2c without them (RFC 7540, 3.2.1).
	if httpguts.HeaderValuesContainsToken(r.upgrade, "h2c") && settings != nil {
		h["Http2-Settings"], h["Connection"] = settings, append(h["Connection"], "HTTP2-Settings")
	}
	if options := h["Connection"]; len(options) > 1 { // some servers read only the first line
		h.Set("Connection", strings.Join(options, ", "))
	}
	if !r.ProtoAtLeast(1, 1) {
		delete(h, "Expect")
	}
	if r.ContentLength < 0 {
		h.Set("Transfer-Encoding", "chunked")
	}
	if len(r.Trailer) > 0 {
		h.Set("Trailer", strings.Join(slices.Sorted(maps.Keys(r.Trailer)), ", "))
	}
	uri, host := cmp.Or(r.path, "*"), r.Host // a signature may cover Host as it was spelled
	if toProxy || host == "" || !httpguts.ValidHostHeader(host) {
		host = r.authority()
	}
	if toProxy {
		uri = "http://" + host + r.path
	}
	return r.Method + " " + uri + " HTTP/1.1\r\nHost: " + host
}
