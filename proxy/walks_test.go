package proxy

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTheWalksNameRealFunctions(t *testing.T) {
	page, _ := os.ReadFile("../docs/architecture.md")
	rows := regexp.MustCompile("(?m)\\| (`[^|]+\\.go`) \\| (`[^|]+`) \\|$").FindAllStringSubmatch(string(page), -1)
	list := func(cell string) []string { return strings.Split(strings.ReplaceAll(cell, "`", ""), ", ") }
	for _, row := range rows {
		var source []byte
		for _, file := range list(row[1]) {
			text, err := os.ReadFile("../internal/" + file)
			if err != nil {
				t.Error(err)
			}
			source = append(source, text...)
		}
		for _, name := range list(row[2]) {
			pattern := `func (\(.*\) )?` + name + `\(`
			if receiver, method, ok := strings.Cut(name, "."); ok {
				pattern = `func \(\w+ \*?` + receiver + `\) ` + method + `\(`
			}
			if !regexp.MustCompile(pattern).Match(source) {
				t.Errorf("%s is not in %s", name, row[1])
			}
		}
	}
	if len(rows) < 20 {
		t.Errorf("only %d rows were read", len(rows))
	}
}
