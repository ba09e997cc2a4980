// Package wine runs Windows programs for tests, under Wine. It needs root, wine and mingw-w64's gcc.
// Each test gets a Windows machine of its own, which has no drive but C: and never this machine's network.
package wine
