package tunnel

import (
	"fmt"
	"regexp"

	"github.com/kegress/kegress/internal/base/target"
)

// attachedName is one of a gateway that is attached to the server. Its port is none.
var attachedName = regexp.MustCompile(`^[a-z0-9-]+\.kegress\.invalid:99998$`)

// checkAddress keeps anything but a host and port out of a request line.
func checkAddress(network, address string) (string, error) {
	if err := target.CheckNetwork(network); err != nil {
		return "", err
	}
	t, err := target.Parse(address)
	if err != nil {
		return "", fmt.Errorf("bad target: %w", err)
	}
	return t.String(), nil
}
