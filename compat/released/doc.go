// Package released tests that nodes of the last release and of the present code share
// an election, as they do during a rolling update.
package released
