module github.com/tenure/tenure/compat

go 1.26.0

replace github.com/tenure/tenure => ../
