// Package httphead parses the head of a CONNECT request or reply out of a
// byte slice. net/http would read past it, and would take a 2xx reply's
// framing headers at their word.
package httphead

import (
	"bytes"
	"errors"
	"iter"
	"strconv"
	"strings"
)

// Head is a start line and header fields, with the empty line that ends them.
type Head string

// Cut returns the head at the start of b, if all of it is there. Lines may end
// in a bare LF (RFC 9112, section 2.2).
func Cut(b []byte) (Head, bool) {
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

func isHTTP1(version string) bool { return version == "HTTP/1.1" || version == "HTTP/1.0" }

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

// Target returns a request's target, unchecked.
func (h Head) Target() (string, error) {
	start, _ := h.split()
	_, rest, _ := strings.Cut(start, " ")
	target, version, _ := strings.Cut(rest, " ")
	if !isHTTP1(version) {
		return "", errors.New(`the request line is not "CONNECT host:port HTTP/1.1"`)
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
