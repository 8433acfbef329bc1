package process

import (
	"bytes"
	"crypto/fips140"
	"log/slog"
	"os"
)

// KernelFIPS is where Linux says whether the node is in FIPS mode.
const KernelFIPS = "/proc/sys/crypto/fips_enabled"

// WarnOfFIPS tells of an ordinary build on a node whose owner expects a validated one.
func WarnOfFIPS(path string, log *slog.Logger) {
	if mode, _ := os.ReadFile(path); bytes.HasPrefix(mode, []byte("1")) && !fips140.Enabled() {
		log.Warn("this node is in FIPS mode, and this build of kegress is not; build the image with --build-arg FIPS=1")
	}
}
