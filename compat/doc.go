// Package compat holds tests with libraries and programs that Tenure's users should
// not inherit, and with the last release. Each subdirectory has one subject.
package compat
