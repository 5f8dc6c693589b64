// Package soak runs a real engine for a long time, in little memory and on a small volume, while things go wrong.
// docs/development.md gives the method. It is all tests, with the build tag "privileged".
package soak
