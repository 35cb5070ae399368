// Package linked tells leaderfx which of Tenure's stores a program links. leaderfx does
// not import them and their drivers, so it knows their types by name alone, and an
// application may have a package of its own with such a name.
package linked

// Stores has the type of each linked store, spelled as fx does. Only init functions add to it.
var Stores []string
