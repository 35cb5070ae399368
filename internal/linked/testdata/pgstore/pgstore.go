// Package pgstore stands for an application's own package of that name.
package pgstore

// A Store has nothing to do with elections.
type Store struct{}
