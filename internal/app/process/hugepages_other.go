//go:build !linux

package process

func disableHugePages() {}
