package probe

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// maxName bounds one name that the far end chose, and maxText a whole line.
	maxName = 256
	maxText = 1200
)

// printable makes the far end's words safe for a terminal and a log.
func printable(text string) string { return shorten(text, maxText) }

// printableError is printable for an error, which may be nil.
func printableError(err error) error {
	if err == nil {
		return nil
	}
	return escapedError{err}
}

type escapedError struct{ err error }

func (e escapedError) Error() string { return printable(strings.ReplaceAll(e.err.Error(), "\n", ": ")) }
func (e escapedError) Unwrap() error { return e.err }

// shorten escapes what is not printable, and cuts the result after about limit bytes.
func shorten(text string, limit int) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case out.Len() >= limit:
			return out.String() + "..."
		case strconv.IsPrint(r) && r != utf8.RuneError:
			out.WriteRune(r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}
