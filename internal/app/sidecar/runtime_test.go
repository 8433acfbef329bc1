package sidecar

import (
	"os"
	"path/filepath"
	"testing"
)

func TestMemoryLimit(t *testing.T) {
	for _, c := range []struct {
		file, text string
		want       int64
	}{
		{"memory.max", "67108864\n", 64 << 20},
		{"memory.max", "max\n", 0},
		{"memory/memory.limit_in_bytes", "33554432\n", 32 << 20},
		{"memory/memory.limit_in_bytes", "9223372036854771712\n", 0},
	} {
		dir := t.TempDir()
		if err := os.Mkdir(dir+"/memory", 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(dir, c.file), []byte(c.text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, limited := memoryLimit(dir); got != c.want || limited != (c.want > 0) {
			t.Errorf("%+v: got %d, %t", c, got, limited)
		}
	}
}
