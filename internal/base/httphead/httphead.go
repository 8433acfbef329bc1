// Package httphead parses the head of a request or reply out of a byte slice.
// net/http would read past it, would take the framing fields of a CONNECT's 2xx
// at their word, and drops a Connection field that says "close".
package httphead

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/kegress/kegress/internal/base/sock"
)

// Head is a start line and header fields, with the empty line that ends them.
type Head string

// Cut returns the head at the start of b, if all of it is there. Lines may end
// in a bare LF (RFC 9112, section 2.2). The first bytes of b have been searched
// before, and are not again, or a head sent bytewise would cost its length squared.
func Cut(b []byte, searched int) (Head, bool) {
	if tail := b[max(0, searched-2):]; searched > 0 && !bytes.Contains(tail, []byte("\n\r\n")) && !bytes.Contains(tail, []byte("\n\n")) {
		return "", false
	}
	n := 0
	for line := range bytes.Lines(b) {
		n += len(line)
		if string(line) == "\r\n" || string(line) == "\n" {
			return Head(b[:n]), true
		}
	}
	return "", false
}

func (h Head) split() (start, fields string) {
	start, fields, _ = strings.Cut(string(h), "\n")
	return strings.TrimSuffix(start, "\r"), fields
}

// isHTTP1 takes a later minor version for 1.1 (RFC 9110, section 2.5).
func isHTTP1(version string) bool {
	minor, ok := strings.CutPrefix(version, "HTTP/1.")
	return ok && len(minor) == 1 && minor >= "0" && minor <= "9"
}

// Status returns a reply's status code.
func (h Head) Status() (int, error) {
	start, _ := h.split()
	version, rest, _ := strings.Cut(start, " ")
	digits, _, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
	code, err := strconv.Atoi(digits)
	if !isHTTP1(version) || len(digits) != 3 || err != nil || code < 100 {
		return 0, errors.New("the status line is not HTTP/1")
	}
	return code, nil
}

// Reason returns a reply's reason phrase, unchecked.
func (h Head) Reason() string {
	start, _ := h.split()
	_, rest, _ := strings.Cut(start, " ")
	_, reason, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
	return reason
}

// Target returns a request's target, unchecked.
func (h Head) Target() (string, error) {
	start, _ := h.split()
	_, rest, _ := strings.Cut(start, " ")
	target, version, _ := strings.Cut(rest, " ")
	if !isHTTP1(version) {
		return "", errors.New(`the request line is not "METHOD target HTTP/1.1"`)
	}
	return target, nil
}

// Values yields the value of each field with that name.
func (h Head) Values(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		_, fields := h.split()
		for line := range strings.Lines(fields) {
			key, value, _ := strings.Cut(line, ":")
			if strings.EqualFold(key, name) && !yield(strings.TrimSpace(value)) {
				return
			}
		}
	}
}

// Get returns the first of Values, or "".
func (h Head) Get(name string) string {
	for value := range h.Values(name) {
		return value
	}
	return ""
}

// Has reports whether there is a field with that name, even an empty one.
func (h Head) Has(name string) bool {
	for range h.Values(name) {
		return true
	}
	return false
}

// ErrTooLong is a head beyond the limit that [Await] was given.
var ErrTooLong = errors.New("the head is too long")

// Await reads until a whole head is pending on c, and leaves it there.
func Await(c *sock.Prefixed, limit int) (Head, error) {
	for searched := 0; ; {
		if head, whole := Cut(c.Pending, searched); whole && len(head) <= limit {
			return head, nil
		}
		if searched = len(c.Pending); searched >= limit {
			return "", ErrTooLong
		}
		if err := c.Fill(); err != nil {
			return "", err
		}
	}
}

// MaxFields is ten times what Apache, Envoy and HAProxy pass on. net/http makes 30 times as much of a tiny field.
const MaxFields = 1000

// Errors of [AwaitReply].
var (
	ErrNotHTTP       = errors.New("it is not HTTP/1")
	ErrTooManyFields = fmt.Errorf("its head has more than %d fields", MaxFields)
)

// AwaitReply is Await for a reply that net/http will parse.
func AwaitReply(c *sock.Prefixed, limit int) (Head, error) {
	const start = "HTTP/1."
	for !bytes.HasPrefix(c.Pending, []byte(start)) {
		if !bytes.HasPrefix([]byte(start), c.Pending) {
			return "", ErrNotHTTP
		}
		if err := c.Fill(); err != nil {
			return "", err
		}
	}
	head, err := Await(c, limit)
	if errors.Is(err, ErrTooLong) {
		return "", fmt.Errorf("%w: the limit is %d bytes", err, limit)
	}
	fields, inTrailer := -2, false // the start line and the empty one are none
	for line := range strings.Lines(string(head)) {
		if line[0] != ' ' && line[0] != '\t' {
			inTrailer = strings.EqualFold(line[:min(len(line), len("Trailer:"))], "Trailer:")
		}
		if fields++; inTrailer { // each name in it becomes a field
			fields += strings.Count(line, ",")
		}
	}
	if fields > MaxFields {
		return "", ErrTooManyFields
	}
	return head, err
}
