package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kegress/kegress/bench/internal/labtest"
)

func pages(t *testing.T) (paths []string) {
	for _, pattern := range []string{"*.md", "*/*.md", "*/*/*.md", "internal/*/*/*.md"} {
		paths = append(paths, labtest.Must(filepath.Glob(filepath.Join(labtest.Root(t), pattern)))(t)...)
	}
	return slices.DeleteFunc(paths, func(path string) bool { return strings.Contains(path, "/.tools/") })
}

// "make cluster" has those that need a cluster. A server's flags and files are given to explain, which reads them alike and starts nothing.
func TestThePagesExamples(t *testing.T) {
	t.Parallel()
	command := regexp.MustCompile(`(?m)^kegress (serve|explain) ((?:.*\\\n)*[^#\n]*)`)
	sh := func(script string) string {
		return run(t, 0, []string{"sh", "-ec", `kegress() { "$0" "$@"; }; ips=10.0.0.1,; ` + script, labtest.Kegress(t)}, nil)
	}
	examples := 0
	for _, page := range pages(t) {
		for _, block := range labtest.Blocks(t, page, "console") {
			if example := labtest.Transcript(block); strings.HasPrefix(example.Command(), "kegress ") {
				examples++
				labtest.Check(t, example.Check(sh(example.Command())))
			}
		}
		for _, found := range command.FindAllStringSubmatch(strings.Join(labtest.Blocks(t, page, "sh"), ""), -1) {
			examples++
			sh("kegress explain " + found[2] + " https://a.example")
		}
		for _, block := range labtest.Blocks(t, page, "yaml") {
			examples++
			path := t.TempDir() + "/config.yaml"
			labtest.Check(t, os.WriteFile(path, []byte(block), 0o600))
			sh("kegress explain --config " + path + " https://a.example")
		}
	}
	if examples < 10 {
		t.Errorf("only %d were found", examples)
	}
}

func TestThePagesLinks(t *testing.T) {
	link, heading := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`), regexp.MustCompile(`(?m)^#+ (.+)`)
	asAnchor := strings.NewReplacer(" ", "-", "'", "", ".", "", "`", "", ",", "")
	for _, page := range pages(t) {
		for _, to := range link.FindAllStringSubmatch(string(labtest.Must(os.ReadFile(page))(t)), -1) {
			path := page
			if to[1] != "" {
				path = filepath.Join(filepath.Dir(page), to[1])
			}
			text, _ := os.ReadFile(path)
			anchored := slices.ContainsFunc(heading.FindAllStringSubmatch(string(text), -1), func(h []string) bool { return asAnchor.Replace(strings.ToLower(h[1])) == to[2] })
			if _, err := os.Stat(path); err != nil || to[2] != "" && !anchored {
				t.Errorf("%s: %s leads nowhere", page, to[0])
			}
		}
	}
}
