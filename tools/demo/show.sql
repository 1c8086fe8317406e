-- Prints the statement in the variable "statement", and runs it.
\echo '=>' :statement';'
:statement;
