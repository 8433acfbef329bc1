// Package front holds the front ends, each in a package of its own. They know
// targets and errors, never routes. Their tests are here, since they share one
// network in memory.
package front
