package pgstore

import "github.com/tenure/tenure/internal/linked"

func init() { linked.Stores = append(linked.Stores, "*pgstore.Store") }
