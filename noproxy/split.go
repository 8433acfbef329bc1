package noproxy

import (
	"regexp"
	"strings"
	"unicode"
)

// field is the text of one entry, without quotes and credentials.
type field struct {
	text string
	// maybeSecret is set between a ":" and a later "@": a pasted URL's password
	// may have been cut at a separator, and must stay out of warnings.
	maybeSecret bool
}

func split(list string) []field {
	var fields []field
	colon := -1 // index of the first field that could have opened a password
	for word := range strings.FieldsFuncSeq(list, isSeparator) {
		for fromLastAt := len(word) - strings.LastIndexByte(word, '@'); word != ""; {
			var raw string
			raw, word = cutAtBar(word, fromLastAt)
			if strings.Contains(raw, "://") {
				colon = -1
			}
			switch {
			case strings.Contains(raw, "@") && colon >= 0:
				for i := colon; i < len(fields); i++ {
					fields[i].maybeSecret = true
				}
				colon = -1
			case !strings.Contains(raw, "@") && colon < 0 && strings.Contains(raw, ":"):
				colon = len(fields)
			}
			if text := clean(raw); text != "" {
				fields = append(fields, field{text: text})
			}
		}
	}
	return fields
}

func isSeparator(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }

var nextURL = regexp.MustCompile(`(?i)\|["']?https?://`)

// cutAtBar cuts word at the first "|" that is not inside credentials, which
// run from a piece with a ":" to the last "@" before the next URL. The word's
// own last "@" is so many bytes from its end, which saves a search for each piece.
func cutAtBar(word string, fromLastAt int) (first, rest string) {
	first, rest, _ = strings.Cut(word, "|")
	if !strings.Contains(first, ":") || len(rest) < fromLastAt {
		return first, rest
	}
	scope := word
	if _, problem := parseEntry(clean(first)); problem == "" {
		if next := nextURL.FindStringIndex(word); next != nil {
			scope = word[:next[0]]
		}
	}
	at := max(strings.LastIndexByte(scope, '@'), 0)
	first, rest, _ = strings.Cut(word[at:], "|")
	return word[:at] + first, rest
}

func clean(raw string) string { return strings.Trim(withoutCredentials(raw), `"'`) }

// withoutCredentials keeps a pasted URL's password out of logs and warnings.
func withoutCredentials(text string) string {
	at := strings.LastIndexByte(text, '@')
	if at < 0 {
		return text
	}
	// A colon before "://" means that it is part of a password.
	if scheme, _, ok := strings.Cut(text[:at], "://"); ok && !strings.Contains(scheme, ":") {
		return scheme + "://" + text[at+1:]
	}
	return text[at+1:]
}
