from kwokfast.cli import main

main()
