"""The methods of Communicator, one file for each kind. They check, document and delegate."""
