// Package ranges is the part of apply that changes a running cluster's address ranges.
package ranges
