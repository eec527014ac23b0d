"""The verbs that users call and the results that they hold."""
