/**
 * Turns N processes into a group. A {@link org.rallypoint.Tracker} admits the workers, and each worker's
 * {@link org.rallypoint.Communicator} runs collectives with the others.
 */
package org.rallypoint;
