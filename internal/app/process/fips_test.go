package process

import (
	"log/slog"
	"os"
	"strings"
	"testing"
)

func TestANodeInFIPSModeIsWarnedOf(t *testing.T) {
	for mode, want := range map[string]bool{"1\n": true, "0\n": false} {
		var log strings.Builder
		path := t.TempDir() + "/fips_enabled"
		if err := os.WriteFile(path, []byte(mode), 0o600); err != nil {
			t.Fatal(err)
		}
		if WarnOfFIPS(path, slog.New(slog.NewTextHandler(&log, nil))); strings.Contains(log.String(), "FIPS=1") != want {
			t.Errorf("%q: %s", mode, &log)
		}
	}
}
