package container

import "github.com/kegress/kegress/bench/internal/lab"

// The limits that deploy/ sets, and the streams that it promises for them.
const (
	SidecarLimit   = 800 << 20
	SidecarPromise = 1000
	GatewayLimit   = 2048 << 20
	GatewayPromise = 4000
)

// SmallLimit is one that little load fills. A burst of 800 logins must still fit.
const SmallLimit = 64 << 20

// SessionStreams is how many of a gateway's streams a session takes.
const SessionStreams = 2

// reservedMiB is the part of a limit that buys no streams.
const reservedMiB = 24

// SidecarClients returns how many client connections a sidecar admits under limit, in a tunnel's mode.
func SidecarClients(limit int64, mode string) int {
	spare := int(limit>>20) - reservedMiB
	if mode == lab.GRPC {
		return spare
	}
	return spare * 4 / 3
}

// GatewayStreams returns how many streams a gateway admits at least under limit.
func GatewayStreams(limit int64) int {
	spare := int(limit>>20) - reservedMiB
	return spare * 9 / 4
}
