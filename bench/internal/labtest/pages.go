package labtest

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

// Blocks returns a page's code blocks in one language.
func Blocks(t testing.TB, path, language string) (blocks []string) {
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllSubmatch(Must(os.ReadFile(path))(t), -1) {
		blocks = append(blocks, string(block[1]))
	}
	return blocks
}

// Transcript is a block of the language "console": a command after "$ ", and its output.
type Transcript string

// Command returns the command.
func (t Transcript) Command() string {
	command, _, _ := strings.Cut(string(t), "\n")
	return strings.TrimPrefix(command, "$ ")
}

// varying is a pod's suffix, a number or spacing.
var varying = regexp.MustCompile(`(-[a-z0-9]{8,10}-[a-z0-9]{5}\b|[\d.\s])+`)

// Check fails unless each line that the page shows is in out, in order. "..." stands for any text.
func (t Transcript) Check(out string) error {
	_, shown, _ := strings.Cut(string(t), "\n")
	rest := varying.ReplaceAllString(out, "")
	for part := range strings.Lines(strings.ReplaceAll(shown, "...", "\n")) {
		var found bool
		if _, rest, found = strings.Cut(rest, varying.ReplaceAllString(part, "")); !found {
			return fmt.Errorf("%s\ndoes not print %q, but:\n%s", t.Command(), part, out)
		}
	}
	return nil
}
