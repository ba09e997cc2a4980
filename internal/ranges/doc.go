// Package ranges compares a cluster's address ranges, and cuts them up. It reads nothing.
package ranges
