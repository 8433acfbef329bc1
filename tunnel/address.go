package tunnel

import (
	"fmt"

	"github.com/kegress/kegress/internal/base/target"
)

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
