# A table "child" with a random foreign key to the table of a
# GlobalIndex::Random::Schema, and random writes to it.
package GlobalIndex::Random::Child;

use strict;
use warnings FATAL => 'all';

use GlobalIndex::Random::Schema qw(chance pick);
use List::Util qw(all shuffle);

my @ACTIONS = ('NO ACTION', 'RESTRICT', 'CASCADE', 'CASCADE', 'SET NULL', 'SET DEFAULT');

sub _can_be_referenced
{
	my ($index) = @_;
	return $index->{unique} && !$index->{predicate} && all { $_->{expression} eq $_->{column} } @{ $index->{keys} };
}

# Returns nothing if the table has no key that a foreign key can refer to.
sub new
{
	my ($class, $schema) = @_;

	return if $schema->accepts_direct_writes;

	my $index = pick(grep { _can_be_referenced($_) } $schema->indexes) // return;
	my @columns = shuffle map { $_->{column} } @{ $index->{keys} };

	return bless { schema => $schema, columns => \@columns, key => join(', ', @columns) }, $class;
}

# The statements that make and fill it.  n is the id of a row's first parent.
sub definition
{
	my ($self) = @_;
	my $schema = $self->{schema};
	my @columns = map { "$_ " . $schema->type($_) . ' DEFAULT ' . $schema->value($_) } @{ $self->{columns} };
	my $table = 'CREATE TABLE child (' . join(', ', 'n int', @columns);
	my $fill = $self->_adopt('id % 3 = 0 AND ' . join ' AND ', map { "$_ IS NOT NULL" } @{ $self->{columns} });
	my $constraint = join ' ', "CONSTRAINT parent FOREIGN KEY ($self->{key}) REFERENCES r ($self->{key})",
	  pick('', 'MATCH FULL'), 'ON DELETE', pick(@ACTIONS), 'ON UPDATE', pick(@ACTIONS),
	  pick('', '', 'DEFERRABLE', 'DEFERRABLE INITIALLY DEFERRED');

	return ("$table, $constraint)", $fill) if chance(0.4);
	return ("$table)", $fill, "ALTER TABLE child ADD $constraint") if chance(0.5);
	return ("$table)", $fill, "ALTER TABLE child ADD $constraint NOT VALID",
		'ALTER TABLE child VALIDATE CONSTRAINT parent');
}

sub _adopt
{
	my ($self, $parents) = @_;
	return "INSERT INTO child SELECT id, $self->{key} FROM r WHERE $parents";
}

sub _value
{
	my ($self, $column) = @_;
	return chance(0.1) ? 'NULL' : '<<' . $self->{schema}->value($column) . '>>';
}

sub change
{
	my ($self) = @_;
	my $column = pick(@{ $self->{columns} });
	my $some = '% 20 = ' . int rand 20;

	return pick(
		($self->_adopt("id $some")) x 2,
		'INSERT INTO child VALUES (' . join(', ', int rand 20, map { $self->_value($_) } @{ $self->{columns} }) . ')',
		"UPDATE child SET $column = " . $self->_value($column) . " WHERE n $some",
		"DELETE FROM child WHERE n $some");
}

# "FROM child WHERE ...", for the children of the rows that meet a condition.
sub of
{
	my ($self, $parents) = @_;
	return "FROM child WHERE ($self->{key}) IN (SELECT $self->{key} FROM r WHERE $parents)";
}

1;
